//go:build !cgo

package main

import (
	"context"
	"fmt"
)

var errNoCgo = fmt.Errorf("%w without cgo", errUnavailable)

func consumeConfluent(context.Context, *trial, func(int)) error { return errNoCgo }

func produceConfluent(*trial, string, func()) error { return errNoCgo }
