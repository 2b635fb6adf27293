import pytest
from hypothesis import settings

from tests.workstation import (
    casr_file,
    cli,
    codec_file,
    photos,
    shared_data,
    tiny_casr_recipe,
    tiny_codec_recipe,
)

__all__ = [
    "casr_file",
    "cli",
    "codec_file",
    "photos",
    "shared_data",
    "tiny_casr_recipe",
    "tiny_codec_recipe",
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield
