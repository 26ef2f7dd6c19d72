# rxe and the stock RDMA tools. From the root of the repository:
#
#   docker build --file packaging/Dockerfile --tag rxe .
#   docker run --rm rxe

FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --locked --release -p rxe-cli -p rxe-daemon

FROM debian:12-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ibverbs-utils iproute2 perftest rdmacm-utils \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home user
COPY --from=build /source/target/release/rxe /source/target/release/rxe-daemon /usr/local/bin/
USER 1000
WORKDIR /home/user
CMD ["rxe", "perf"]
