import standin

if standin.host()["private_interface"] == "absent":
    raise ImportError("No module named 'nki.framework.compiled'")


class StandaloneKernel:
    pass
