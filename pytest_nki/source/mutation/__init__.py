"""Small changes to a function's AST that break a kernel in the ways that kernels really break."""
