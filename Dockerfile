ARG BUILDER=docker.io/library/rust:1.95-bookworm

FROM ${BUILDER} AS build
WORKDIR /src
COPY . .
# Cargo goes by file times, and the cache may come from another checkout: touch our sources so none passes as built.
# Naming the target keeps static linking off build scripts and procedural macros.
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    find broker operator -name '*.rs' -exec touch {} + && \
    target=$(rustc --print host-tuple) && \
    RUSTFLAGS="-C target-feature=+crt-static -C strip=debuginfo" \
    cargo build --release --locked --target "$target" -p ottla -p ottla-operator && \
    mkdir /out && cp "target/$target/release/ottla" "target/$target/release/ottla-operator" /out

FROM scratch AS ottla-operator
# The binaries have glibc linked in.
LABEL org.opencontainers.image.licenses="Apache-2.0 AND LGPL-2.1-or-later"
COPY --from=build /out/ottla-operator /ottla-operator
USER 65532:65532
ENTRYPOINT ["/ottla-operator"]

FROM scratch AS ottla
LABEL org.opencontainers.image.licenses="Apache-2.0 AND LGPL-2.1-or-later"
COPY --from=build /out/ottla /ottla
# For the keys of an OAuth issuer, which come over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
USER 65532:65532
ENTRYPOINT ["/ottla"]
