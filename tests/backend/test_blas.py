"""A fit keeps BLAS on one thread, and leaves the caller's setting as it was."""

import numpy as np
import pytest
from threadpoolctl import ThreadpoolController

import gpums
from gpums.backend import blas
from gpums.stages import pipeline


def test_a_fit_runs_serial_blas_and_restores_it(monkeypatch):
    libraries, seen, fit = ThreadpoolController().select(user_api="blas"), [], pipeline.fit_levels
    if not len(libraries):
        pytest.skip("this BLAS has no setting for its threads")

    def threads():
        return {library["num_threads"] for library in libraries.info()}

    blas._libraries.cache_clear()  # other tests may have loaded another BLAS since
    monkeypatch.setattr(pipeline, "fit_levels", lambda *a: seen.append(threads()) or fit(*a))
    with libraries.limit(limits=2):
        gpums.fit(np.eye(9), context=False)
        assert threads() == {2}
    assert seen == [{1}]
