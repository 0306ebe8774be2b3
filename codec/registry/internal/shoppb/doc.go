// Package shoppb holds the generated messages that package registry is tested with.
package shoppb

//go:generate protoc --go_out=. --go_opt=module=github.com/sluice/sluice/codec/registry/internal/shoppb shop/money.proto shop/order.proto
