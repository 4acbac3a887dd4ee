# Build from the checkout's root:
#   docker build -f docker/Dockerfile -t gpums .
#   docker build -f docker/Dockerfile -t gpums:cuda --target cuda .
ARG BASE=debian:bookworm-slim

FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        "ca-certificates=20*" "python3-venv=3.11.*" "tini=0.19.*" \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/gpums/site/bin:/opt/venv/bin:${PATH} \
    PYTHONPATH=/opt/gpums/site \
    PIP_DISABLE_PIP_VERSION_CHECK=1


FROM python AS wheel
WORKDIR /src
COPY pyproject.toml README.md ./
COPY kernels kernels
COPY gpums gpums
RUN pip install --no-cache-dir hatchling==1.33.0 \
    && hatchling build --target wheel --directory /wheel


FROM python AS libraries
COPY docker/requirements.txt /opt/gpums/
RUN pip install --no-cache-dir --no-deps --only-binary :all: -r /opt/gpums/requirements.txt


# CuPy's wheels bring the CUDA libraries, so the host needs only a driver.
FROM libraries AS cuda-libraries
COPY docker/requirements-cuda.txt /opt/gpums/
RUN pip install --no-cache-dir --no-deps --only-binary :all: -r /opt/gpums/requirements-cuda.txt


# What both targets share goes under /opt/gpums, so that a change of code reuses the layers above.
FROM libraries AS application
COPY --from=wheel /wheel /wheel
COPY docker/warm_up.py /wheel/
RUN pip install --no-cache-dir --no-deps --target /opt/gpums/site /wheel/*.whl \
    && sha256sum /wheel/*.whl /opt/gpums/requirements.txt > /wheel/sums \
    && sha256sum /wheel/sums > /opt/gpums/build-id \
    && NUMBA_CACHE_DIR=/opt/gpums/cache/numba MPLCONFIGDIR=/opt/gpums/cache/matplotlib \
        python /wheel/warm_up.py
COPY docker/entrypoint.sh /opt/gpums/
RUN chmod -R a+rX /opt/gpums


FROM cuda-libraries AS cuda
COPY --from=application /opt/gpums /opt/gpums
RUN install -d -m 1777 /cache /data /scratch
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["tini", "-s", "--", "sh", "/opt/gpums/entrypoint.sh"]
CMD ["--help"]


FROM libraries AS cpu
COPY --from=application /opt/gpums /opt/gpums
RUN install -d -m 1777 /cache /data /scratch
USER 1000:1000
WORKDIR /data
ENTRYPOINT ["tini", "-s", "--", "sh", "/opt/gpums/entrypoint.sh"]
CMD ["--help"]
