"""The table from ``neuronxcc.nki``'s module names to the emulator's."""

MODULES: dict[str, tuple[str, ...]] = {
    "neuronxcc": (),
    "neuronxcc.nki": ("legacy.jit",),
    "neuronxcc.nki.compiler": ("legacy.compiler.directives",),
    "neuronxcc.nki.compiler.psum": ("legacy.compiler.psum",),
    "neuronxcc.nki.compiler.sbuf": ("legacy.compiler.sbuf",),
    "neuronxcc.nki.isa": ("legacy.isa", "isa.constants", "api.target"),
    "neuronxcc.nki.isa.constants": ("isa.constants",),
    "neuronxcc.nki.language": (
        "legacy.language",
        "legacy.assignment",
        "legacy.grid",
        "legacy.indices",
        "api.dtypes",
        "api.programs",
        "api.tile_size",
    ),
    "neuronxcc.nki.language.constants": (
        "legacy.language.constants",
        "api.dtypes",
        "api.tile_size",
    ),
    "neuronxcc.nki.typing": ("api.typing",),
}
