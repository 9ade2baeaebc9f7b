# One image with both programs, for amd64 and arm64. From the checkout's root:
#   docker buildx build --file deploy/Dockerfile --platform linux/amd64,linux/arm64 --tag NAME --push .

# The compiler runs on the builder's own architecture, so nothing is emulated.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1.95-bookworm AS tools
RUN apt-get update \
 && apt-get install --yes --no-install-recommends nodejs npm
RUN rustup component add rust-src \
 && cargo install bpf-linker --locked --version 0.10.4

FROM tools AS build
ARG TARGETARCH
RUN case "$TARGETARCH" in \
        amd64) arch=x86_64 ;; \
        arm64) arch=aarch64 ;; \
        *) echo "The profiler runs on amd64 and arm64, not on $TARGETARCH" >&2; exit 1 ;; \
    esac \
 && echo "$arch-unknown-linux-gnu" >/rust-target \
 && rustup target add "$arch-unknown-linux-gnu" \
 && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi
ENV CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=x86_64-linux-gnu-gcc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
WORKDIR /source
COPY . .
RUN target=$(cat /rust-target) \
 && cargo build --release --locked --target "$target" -p profiler-agent -p profiler-server \
 && install -D --target-directory /programs \
        "target/$target/release/profiler-agent" "target/$target/release/profiler-server"

# The builder's C library, libgcc and CA certificates, and no shell.
FROM gcr.io/distroless/cc-debian12
COPY --from=build /programs/ /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/cluster-profiler/
LABEL org.opencontainers.image.title="Cluster Profiler" \
      org.opencontainers.image.licenses="MIT OR Apache-2.0"
ENV PATH=/usr/local/bin
USER 65532:65532
CMD ["profiler-server"]
