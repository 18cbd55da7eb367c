"""The subclasses of ndarray whose meaning is known: labels, quantities and masked arrays."""
