FROM scratch
COPY orders /orders
USER 65532:65532
ENTRYPOINT ["/orders"]
