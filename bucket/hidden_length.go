package bucket

// hiddenLengths are the seconds that a hidden window may last.
var hiddenLengths = [...]float64{2, 5, 10, 15, 20, 30, minute}

// lengthSearch is the state of the search for a hidden window's length. A window
// refuses at one count every time, and never accepts more, so a few refusals rule
// out most lengths.
type lengthSearch struct {
	from     float64     // what happened earlier may have met another limit
	episodes [8]refusing // the latest, newest first
	proven   bool        // the length in force has served for a minute
	ruledOut [len(windowGuesses)][len(hiddenLengths)]bool
}

// windowGuess is what a hidden window counts, and whether that fades, as it does in a sliding counter.
type windowGuess struct {
	unit  int
	fades bool
}

// windowGuesses are tried in order. Tokens come last, since estimates fit almost anything.
var windowGuesses = [...]windowGuess{{inCalls, false}, {inCalls, true}, {inTokens, false}}

func (s *lengthSearch) restart() { *s = lengthSearch{from: s.from, episodes: s.episodes} }

// refusing is a time during which the server had no room for a call.
type refusing struct {
	from, until float64
	lastSent    float64 // the last call that it may have counted
	cost        amounts // of the refused call
	dry         bool    // nothing was accepted since the last
}

// noteEpisode adds the latest episode to the evidence.
func (h *Hidden) noteEpisode() {
	const rounding = 1.1 // seconds by which a hint may overstate the wait
	e := &h.lengths.episodes
	copy(e[1:], e[:])
	e[0] = refusing{h.at, h.at + clamp(h.refusal.Hint.Seconds()-rounding, 0, 2*minute), h.stopped + 2*historyGrain, h.opener.cost, h.dry > 0}
}

// fastestWindow returns the window that allows the most, of those that explain the
// evidence, or a zero finding. Trying a length that is too short costs a refusal or
// two, but one that is too long would never be found out.
func (h *Hidden) fastestWindow() (best finding) {
	was, unit, shortest := h.before.found, h.unit, 0.0
	if h.lengths.proven {
		if quota := h.fitWindow(windowGuess{h.unit, was.even}, was.window); quota > 0 {
			return finding{window: was.window, start: quota, even: was.even}
		}
	}
	if h.lengths.proven || was.window == minute {
		shortest = was.window // one refusal at a test fits any length
	}
	for g, guess := range windowGuesses {
		if !h.worthTrying(guess) || guess.unit != unit && best.window > 0 {
			continue
		}
		ruledOut, lead := &h.lengths.ruledOut[g], 1.1
		if guess.fades && was.even {
			lead = 0.9 // an even pace looks the same to both
		}
		for i, length := range hiddenLengths {
			if ruledOut[i] || length < shortest {
				continue
			}
			quota := h.fitWindow(guess, length)
			if ruledOut[i] = quota == 0; quota > 0 && quota*best.window >= lead*best.start*length {
				best, unit, lead = finding{window: length, start: quota, even: guess.fades}, guess.unit, 1.1
			}
		}
	}
	h.count(unit)
	return best
}

// worthTrying reports whether the evidence could tell a guess from the one in force.
// Another unit, or fading, takes two refusals with accepted calls between them.
func (h *Hidden) worthTrying(guess windowGuess) bool {
	was := &h.before.found
	if guess.unit != h.unit && (h.refusal.Unit != "" || h.dry > 0 && h.recentEpisodes() < 2 || h.lengths.proven && h.unit == inTokens) {
		return false
	}
	return !guess.fades || was.even || h.dry == 0 && was.kind == SlidingWindow
}

// fitWindow returns the quota with which a sliding window explains the last minute,
// or else the largest with which one that follows the clock or our calls does, or 0.
func (h *Hidden) fitWindow(guess windowGuess, length float64) (quota float64) {
	const phases = 64
	e := h.evidence(guess.unit, length)
	fit := e.fitCounter
	if !guess.fades {
		if quota = e.fitSliding(length); quota > 0 {
			return quota
		}
		quota, fit = e.fitOpened(length), e.fitAligned
	}
	e.blur += length / phases / 2
	for i := range phases {
		quota = max(quota, fit(e.from-length*float64(i)/phases, length))
	}
	return quota
}

// recentEpisodes counts the episodes of the last minute that came after an accepted call.
func (h *Hidden) recentEpisodes() (n int) {
	for _, r := range h.evidence(inCalls, 0).episodes {
		if !r.dry {
			n++
		}
	}
	return n
}

// mayBeBucket reports whether a bucket explains several refusals with calls between them.
func (h *Hidden) mayBeBucket() bool {
	calls, tokens := h.evidence(inCalls, minute), h.evidence(inTokens, minute)
	return h.dry <= 1 && h.recentEpisodes() > 1 && (calls.fitsBucket() || tokens.log.total > 0 && tokens.fitsBucket())
}

// evidence gathers the episodes of the last minute, and the calls that led to them.
func (h *Hidden) evidence(unit int, length float64) evidence {
	e := evidence{log: &h.history[unit], unit: unit, from: h.at - minute, blur: jitter(length) + 2*historyGrain}
	for i, r := range h.lengths.episodes {
		if i > 0 && (r.cost[inCalls] == 0 || r.from < h.lengths.from || r.until < h.at-minute) {
			break
		}
		e.episodes, e.from = h.lengths.episodes[:i+1], min(e.from, r.from)
	}
	if e.from = max(e.from-length, h.lengths.from, h.at-2*minute); len(e.log.entries) < int(h.usedIn(h.at, 2*minute)[inCalls]/2) {
		e.blur += minute / 256 // so many calls that the history has merged them
	}
	return e
}
