# One image for the head and the workers. From the repository's root:
#   docker build -f examples/deploy/Dockerfile -t testbed .
# Never built: its COPY and pip lines were run by hand, without Docker. See README.md.
FROM python:3.11-slim

# KubeRay's health checks call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/testbed
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY testbed testbed
COPY attackers attackers
COPY victims victims
COPY envs envs
COPY tune_configs tune_configs
# ray[default] adds the Jobs API and the autoscaler's needs. Add your own libraries here.
RUN pip install --no-cache-dir --constraint constraints.txt . 'ray[default]'

RUN useradd --create-home --uid 1000 testbed
USER 1000
WORKDIR /home/testbed
ENV RAY_USAGE_STATS_ENABLED=0
CMD ["testbed", "--help"]
