"""How Python becomes vector code. A *kernel* is a compiled function; it trusts its input and checks no bounds."""
