//go:build !unix

package main

import "log"

func main() { log.Fatal("faults: the harness needs Unix signals and mapped files") }
