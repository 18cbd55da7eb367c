"""From statements to machine code. Only this package knows LLVM."""
