import os
import stat


def tree(folder):
    """Everything under a folder, hidden files too: bytes and mode, a link's target, or "folder"."""

    def describe(path):
        if path.is_symlink():
            return f"-> {os.readlink(path)}"  # noqa: PTH115
        return "folder" if path.is_dir() else (path.read_bytes(), oct(stat.S_IMODE(path.stat().st_mode)))

    return {str(path.relative_to(folder)): describe(path) for path in folder.rglob("*")}
