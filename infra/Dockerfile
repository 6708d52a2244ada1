# One image for every service. Build it from the repository's root:
#   docker build -f infra/Dockerfile --build-arg LONGHAUL_BUILD_COMMIT="$(git rev-parse HEAD)" .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates git ripgrep tini \
    && rm -rf /var/lib/apt/lists/*

ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1

# Dependencies first, so that a change to the source does not install them again.
COPY requirements.lock /src/
RUN pip install --no-deps -r /src/requirements.lock
COPY pyproject.toml hatch_build.py README.md LICENSE /src/
COPY contracts/longhaul_contracts /src/contracts/longhaul_contracts
COPY services/longhaul /src/services/longhaul
# The build has no .git to read the commit from.
ARG LONGHAUL_BUILD_COMMIT
RUN pip install --no-deps /src

# A new volume takes its owner from the folder that it is mounted on.
RUN useradd --create-home --uid 10001 longhaul \
    && install -d -o longhaul -g longhaul /var/lib/longhaul/payloads /var/lib/longhaul/work
USER 10001
# Not a folder that agents can write to, since longhaul.toml is read from here.
WORKDIR /

# tini passes signals on, and reaps the processes that agents leave behind.
ENTRYPOINT ["tini", "--", "longhaul"]
CMD ["serve", "all"]
