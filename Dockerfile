# Three environments: the controller's, without torch, and one for each torch.
# `image/constraints.txt` pins the packages. Any Debian 12 for x86-64 will do as the base.
ARG BASE_IMAGE=debian:bookworm-20250520-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
 && apt-get install --yes --no-install-recommends \
      ca-certificates g++ git git-lfs openssh-client python3-dev python3-venv \
 && rm -rf /var/lib/apt/lists/* \
 && git config --system safe.directory '*'

ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ARG XLA_TORCH_INDEX=${TORCH_INDEX}
# Empty means pip's own default.
ARG PACKAGE_INDEX=

COPY image/constraints.txt image/environments.sh /opt/image/
RUN sh /opt/image/environments.sh

COPY native/requirements.txt /opt/image/
RUN python3 -m venv /opt/torchgate \
 && /opt/torchgate/bin/pip install ${PACKAGE_INDEX:+--index-url "$PACKAGE_INDEX"} --no-cache-dir \
      --constraint /opt/image/constraints.txt --requirement /opt/image/requirements.txt setuptools

COPY pyproject.toml README.md LICENSE /opt/source/
COPY gate /opt/source/gate
RUN /opt/torchgate/bin/pip install ${PACKAGE_INDEX:+--index-url "$PACKAGE_INDEX"} \
      --no-cache-dir --no-deps --no-build-isolation /opt/source \
 && ln -s /opt/torchgate/bin/torchgate /usr/local/bin/torchgate

# USER and HOME let Inductor and model hubs work under a user id that the image doesn't know.
ENV PATH=/opt/cpu/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin \
    TORCHGATE_IMAGE=1 \
    TORCHGATE_PYTHON=/opt/cpu/bin/python \
    TORCHGATE_XLA_PYTHON=/opt/xla/bin/python \
    PJRT_DEVICE=CPU \
    USER=torchgate \
    HOME=/tmp
WORKDIR /project
ENTRYPOINT ["/usr/local/bin/torchgate"]
CMD ["--help"]
