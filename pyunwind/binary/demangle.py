"""C++ and Rust names."""


def demangle(name: str) -> str:
    """Demangle a name."""
    if not name.startswith(("_Z", "_R")):
        return name
    import pycxxfilt

    try:
        return pycxxfilt.demangle(name) or name
    except ValueError:
        return name
