FROM python:3.11-slim AS build
WORKDIR /source
COPY . .
RUN python -m venv /opt/rollback-ledger \
    && /opt/rollback-ledger/bin/pip install --no-cache-dir --constraint requirements-dev.txt ".[apprise]"

FROM python:3.11-slim
# A new named volume takes its owner from the folder that it is mounted on.
RUN useradd --uid 10001 --create-home ledger \
    && install -d -o ledger -g ledger /var/lib/rollback-ledger \
        /var/lib/rollback-ledger/copies /var/lib/rollback-ledger/site
COPY --from=build /opt/rollback-ledger /opt/rollback-ledger
ENV PATH=/opt/rollback-ledger/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /var/lib/rollback-ledger
ENTRYPOINT ["rollback-ledger"]
CMD ["--help"]
