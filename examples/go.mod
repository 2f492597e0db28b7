module github.com/pacer/pacer/examples

go 1.26.0

require github.com/pacer/pacer v0.0.0

replace github.com/pacer/pacer => ../
