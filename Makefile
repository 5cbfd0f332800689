# See docs/testing.md. ARGS goes to `go test` or to the benchmark.

.PHONY: build images charts demo down test test-rust test-process test-differential test-faults test-kubernetes test-kubernetes-long test-long bench lint crds
.NOTPARALLEL:

ROOT = $(filter 0,$(shell id -u))
GO_TEST = go -C e2e test -count=1 -timeout=40m -v
KUBERNETES_TEST = PATH=$(CURDIR)/target/debug:$$PATH e2e/kube with target/kube/kubernetes.test -test.v -test.timeout=45m
# The release to upgrade from, and a checkout of it. Its images are built there unless they exist.
RELEASE = ced2f04
RELEASE_DIR = target/releases/$(RELEASE)
SCRIPTS = .ci/run e2e/demo e2e/kube e2e/setup e2e/clients/kcat e2e/kafka-peer/kafka-peer e2e/kube-lab/kube-lab e2e/kube-lab/smoke.sh

build:
	cargo build --release --locked -p ottla

images:
	e2e/setup go
	e2e/kube images

charts:
	rm -rf target/charts && mkdir -p target/charts/source && cp -r charts/* target/charts/source
	sed -i 's|repository: localhost/|repository: $(or $(REGISTRY),localhost)/|; s|runbookUrl: ""|runbookUrl: "$(RUNBOOK_URL)"|' \
		target/charts/source/*/values.yaml
	for chart in target/charts/source/*; do cp LICENSE $$chart; done
	e2e/kube helm package target/charts/source/* --destination target/charts

demo: images
	e2e/kube up
	e2e/kube exec e2e/demo

down:
	e2e/kube down

test: test-rust test-process test-differential test-faults test-kubernetes

test-rust:
	cargo test --workspace --locked

# A debug build, for its assertions and overflow checks.
test-process:
	e2e/setup go kafka kcat clients chromium prometheus $(if $(ROOT),ip)
	cargo build --workspace --locked
	OTTLA_BIN=$(CURDIR)/target/debug/ottla $(GO_TEST) ./process $(ARGS)

test-differential:
	e2e/setup go kafka
	cargo build --workspace --locked
	OTTLA_BIN=$(CURDIR)/target/debug/ottla $(GO_TEST) ./differential $(ARGS)

# In namespaces of its own, so that its bridge and mounts go when it ends. It skips itself unless run by root.
test-faults:
	e2e/setup go $(if $(ROOT),xfs)
	cargo build --workspace --locked
	OTTLA_BIN=$(CURDIR)/target/debug/ottla $(GO_TEST) $(if $(ROOT),-exec 'unshare --net --mount') ./faults $(ARGS)

# Compiled first, as the lab's network has no way out to fetch modules.
test-kubernetes: images
	e2e/setup kafka kcat haproxy crds
	cargo build --workspace --locked
	go -C e2e test -c -o ../target/kube/kubernetes.test ./kubernetes
	$(KUBERNETES_TEST) -test.parallel=4 $(ARGS)

# An upgrade from RELEASE, a power cut, IPv6 and dual-stack. Each line starts a lab of its own, unless one is up.
test-kubernetes-long: images
	e2e/kube build-release $(RELEASE) $(RELEASE_DIR)
	cargo build --workspace --locked
	go -C e2e test -c -o ../target/kube/kubernetes.test ./kubernetes
	$(KUBERNETES_TEST) -test.run 'UpgradeFromRelease|PowerCut' -release $(RELEASE_DIR) -power-cut
	for families in 6 4,6; do KUBE_LAB_IP_FAMILIES=$$families $(KUBERNETES_TEST) -test.run IPFamilies -ip-families $$families || exit; done

# What is too slow for CI: those tests, the round trips from Kafka, and every damage to every kind of file.
test-long: test-kubernetes-long
	$(MAKE) test-process ARGS='-run RoundTrip -migrations'
	OTTLA_BIN=$(CURDIR)/target/debug/ottla $(GO_TEST) -timeout=12h ./process -run TestDamageToAnyFile -all-damage $(ARGS)

bench: build
	e2e/setup go kafka kcat
	go -C e2e run ./cmd/bench $(ARGS)

lint:
	e2e/setup go shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	test -z "$$(gofmt -l e2e | tee /dev/stderr)"
	go -C e2e vet ./...
	go -C e2e run honnef.co/go/tools/cmd/staticcheck@v0.8.2 ./...
	shellcheck $(SCRIPTS)
	e2e/kube helm lint --strict charts/ottla-operator --kube-version 1.34.0
	e2e/kube helm lint --strict charts/kafka-cluster --kube-version 1.34.0

crds:
	UPDATE_EXPECT=1 cargo test -p ottla-operator-api --test crds
