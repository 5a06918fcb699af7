module github.com/lanebus/lanebus/store/gormstore

go 1.26.0

require (
	github.com/lanebus/lanebus v0.0.0-20270104114458-78ac978e99fb
	gorm.io/gorm v1.31.2
)

require (
	github.com/google/uuid v1.6.0 // indirect
	github.com/jinzhu/inflection v1.0.0 // indirect
	github.com/jinzhu/now v1.1.5 // indirect
	golang.org/x/text v0.45.0 // indirect
)
