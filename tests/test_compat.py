"""One test for each undocumented numba name in `fieldlink._compat`."""

import numba
import numpy as np
from llvmlite import binding
from numba import extending

from fieldlink._compat import get_data_pointer, get_target_features


def test_config_cpu_features_overrides_the_host(monkeypatch):
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "+avx,-avx512f")
    assert get_target_features() == {"avx"}
    monkeypatch.setattr(numba.config, "CPU_FEATURES", "")
    assert get_target_features() == set()


def test_config_enable_avx_masks_the_host_features(monkeypatch):
    host_features = {"sse2": True, "avx": True, "avx2": True, "avx512f": False}
    monkeypatch.setattr(binding, "get_host_cpu_features", lambda: host_features)
    monkeypatch.setattr(numba.config, "CPU_FEATURES", None)
    monkeypatch.setattr(numba.config, "ENABLE_AVX", 1)
    assert get_target_features() == {"sse2", "avx", "avx2"}
    monkeypatch.setattr(numba.config, "ENABLE_AVX", 0)
    assert get_target_features() == {"sse2"}


def test_make_array_gives_the_pointer_to_the_first_item():
    @extending.intrinsic
    def load_first_item(typing_context, array):
        def generate(context, builder, signature, args):
            return builder.load(get_data_pointer(context, builder, signature.args[0], args[0]))

        return array.dtype(array), generate

    read_first_item = numba.njit(lambda array: load_first_item(array))
    assert read_first_item(np.arange(5, dtype=np.float32)[3:]) == 3
