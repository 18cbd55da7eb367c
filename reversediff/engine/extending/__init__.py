"""The instructions that stand for a user's routine or a recorded block."""
