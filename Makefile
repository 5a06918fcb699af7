# CONTRIBUTING.md describes the targets and their variables.

GOLANGCI_LINT := golangci-lint=2.12.2

DOCKER ?= auto
PACKAGES ?= ./...
TESTFLAGS ?= -race

LAUNCH := go run ./integration/launch
WITH_SERVERS := $(LAUNCH) -docker=$(if $(filter no,$(DOCKER)),false,true) run

.PHONY: test lint up down bench

test:
	$(WITH_SERVERS) go test -count=1 -timeout=20m $(TESTFLAGS) $(PACKAGES)

lint:
	go vet -tags=chaos ./...
	$(LAUNCH) tool $(GOLANGCI_LINT) run ./...

up:
	@$(LAUNCH) up

down:
	@$(LAUNCH) down

bench:
	$(LAUNCH) run go run ./integration/bench $(BENCHFLAGS)
