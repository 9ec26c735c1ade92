"""Fetching from the Debian mirror that this machine uses, without touching apt's own state."""

from pathlib import Path

from ci.toolchain import BuildError, run

KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
SILENCE_SECONDS = 5
COMMAND_SECONDS = 60


def download_source(package: str, suite: str, directory: Path) -> Path:
    """Download a source package's upstream tarball into an empty directory."""
    mirrors = run("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    if not mirrors:
        raise BuildError("apt has no package lists from a Debian mirror")
    sources = directory / "sources.list"
    sources.write_text(f"deb-src [signed-by={KEYRING}] {mirrors.split()[0]} {suite} main\n")
    (directory / "lists/partial").mkdir(parents=True)
    settings = {
        "Dir::Etc::SourceList": sources,
        "Dir::Etc::SourceParts": "-",
        "Dir::State::Lists": directory / "lists",
        "Dir::Cache": directory,
        "APT::Update::Error-Mode": "any",
        "Acquire::Retries": 0,
        "Acquire::http::Timeout": SILENCE_SECONDS,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    run(*apt, "update", timeout=COMMAND_SECONDS)
    run(*apt, "source", "--download-only", "--tar-only", package, cwd=directory, timeout=COMMAND_SECONDS)
    for tarball in directory.glob("*.orig.tar.gz"):
        return tarball
    raise BuildError(f"{suite} has no gzipped upstream tarball of {package}")
