"""What tileguard raises."""


class Error(Exception):
    """The base of all the others. By itself, a passed limit or a fault of tileguard."""


class SourceError(Error):
    """The text is no valid kernel. It prints as the command line's diagnostic does."""

    def __init__(self, diagnostic: str, line: int, column: int) -> None:
        super().__init__(diagnostic, line, column)
        self.diagnostic, self.line, self.column = diagnostic, line, column

    def __str__(self) -> str:
        return self.diagnostic


class ContractError(SourceError):
    """A launch breaks the kernel's contract, and nothing was run."""


class UnsafeLaunchError(Error):
    """A launch of a Triton kernel has a finding that fails, and was not run."""


class DeviceError(Error):
    """There is no GPU, the driver failed, or the kernel stopped with a fault."""


class VersionError(Error, ImportError):
    """The installed compiler is of a version that tileguard has not been tested with."""


class UnprovedWarning(UserWarning):
    """An access stays as it was, though it is not proved, or is proved only by an `assume` that cannot hold."""


def require_version(compiler: str, found: str, tested: tuple[str, ...]) -> None:
    """Each of `tested` is the start of a version, such as `3.6`."""
    if not any(f"{found.partition('+')[0]}.".startswith(f"{version}.") for version in tested):
        raise VersionError(f"tileguard is tested with {compiler} {' and '.join(tested)}, and {found} is installed")
