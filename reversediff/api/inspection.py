"""Looking inside a tape."""


class Inspectable:
    """The methods by which a tape shows what it recorded."""
