"""Moves a kernel call to another interpreter, or another day, as source plus values.

The call becomes a graph of what the kernel reaches. Functions travel as their text, the user's
classes and modules as the members that the code can name, and NKI and libraries by name. The other
side builds the kernel from that graph alone, so a hash of the graph identifies what it compiles.
"""
