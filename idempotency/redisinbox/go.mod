module github.com/lanebus/lanebus/idempotency/redisinbox

go 1.26.0

require (
	github.com/lanebus/lanebus v0.0.0-20270104114458-78ac978e99fb
	github.com/redis/go-redis/v9 v9.24.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/uuid v1.6.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
)
