//go:build !unix

package main

import (
	"math"
	"os"
)

// peakMemory is unknown here, and is printed as NaN.
func peakMemory(*os.ProcessState) float64 { return math.NaN() }
