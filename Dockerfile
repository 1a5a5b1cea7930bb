FROM python:3.15-slim

# Where pip may also look for torch. PyTorch's own CPU index saves several gigabytes of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL=""
ENV PYTHONUNBUFFERED=1

RUN --mount=type=bind,target=/source \
    pip install --no-cache-dir --constraint /source/constraints.txt /source

RUN useradd --create-home --uid 1000 portfolio && install -d -o portfolio -g portfolio /workspace /store
USER portfolio
WORKDIR /workspace
ENTRYPOINT ["portfolio"]
CMD ["--help"]
