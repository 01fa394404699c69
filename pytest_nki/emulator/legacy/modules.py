"""The table from ``neuronxcc.nki``'s module names to the emulator's."""

MODULES: dict[str, tuple[str, ...]] = {
    "neuronxcc": (),
    "neuronxcc.nki": (),
    "neuronxcc.nki.typing": ("api.typing",),
}
