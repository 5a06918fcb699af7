module github.com/lanebus/lanebus/asyncapi

go 1.26.0

require (
	github.com/lanebus/lanebus v0.0.0-20270104114458-78ac978e99fb
	github.com/santhosh-tekuri/jsonschema/v6 v6.0.3
	github.com/swaggest/jsonschema-go v0.3.74
	google.golang.org/protobuf v1.36.12
)

require (
	github.com/google/uuid v1.6.0 // indirect
	github.com/swaggest/refl v1.3.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)
