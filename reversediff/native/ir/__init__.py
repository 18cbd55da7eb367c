"""The statements and expressions that pass between the stages of the compiler."""
