package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echoDelay is longer than a program takes to repeat a signal, and shorter than a person does.
const echoDelay = 40 * time.Millisecond

// stopSignals catches the requests to stop: Ctrl-C, SIGTERM and a closed terminal.
func stopSignals() (signals <-chan os.Signal, stop func()) {
	ch := make(chan os.Signal, 2)
	signal.Notify(ch, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		signal.Notify(ch, syscall.SIGHUP)
	}
	// Ctrl-C also ends a tee that reads our output, which must not end us. Unlike
	// signal.Ignore, this is not inherited by a child.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ch, func() { signal.Stop(ch) }
}

// dropEchoes discards the signals that come with the one just received. timeout(1)
// and npm deliver one signal twice, which is no request to cut the calls in flight.
func dropEchoes(signals <-chan os.Signal) {
	time.Sleep(echoDelay)
	for len(signals) > 0 {
		<-signals
	}
}
