import pytest

from viewfold.core.errors import InputError, require_extra


def test_missing_extra_gives_its_install_command():
    message = r"^plotting needs absent_package; run: pip install 'viewfold\[plots\]'$"
    with pytest.raises(InputError, match=message), require_extra("plots", "plotting"):
        import absent_package.module  # noqa: F401
