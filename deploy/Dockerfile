# From the checkout's root:  docker build -f deploy/Dockerfile -t prostafed .
# That image has a CUDA build of torch, which also runs on a CPU. For a much smaller one that is CPU only, add:
#   --build-arg TORCH_INDEX=https://download.pytorch.org/whl/cpu
FROM python:3.11-slim AS build
ARG TORCH_INDEX=""
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/prostafed/bin:$PATH
WORKDIR /source
COPY requirements.lock ./
RUN python -m venv /opt/prostafed \
    && pip install ${TORCH_INDEX:+--index-url "$TORCH_INDEX"} "$(grep '^torch==' requirements.lock)"
COPY pyproject.toml README.md ./
COPY client client
COPY common common
COPY server server
RUN pip install --constraint requirements.lock .

FROM python:3.11-slim
COPY --from=build /opt/prostafed /opt/prostafed
RUN useradd --uid 10001 --no-create-home prostafed && install -d -o prostafed -m 700 /var/lib/prostafed
ENV PATH=/opt/prostafed/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/prostafed
CMD ["client", "--help"]
