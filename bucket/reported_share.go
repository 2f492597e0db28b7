package bucket

import (
	"math"
	"time"
)

const (
	// In company the rate of sending follows a curve of the bucket's level. Every
	// process sees the same level and picks the same rate, so shares come out equal.
	curveKnee = 0.39 // share of the bucket at which a lone sender may use the whole refill
	curveGain = 10.0 // e-folds of rate for each bucketful
	leastGain = 3.0  // late readings would make a steep curve swing

	// Dividing by the size of the fleet keeps a large one from settling near empty. The
	// power is well below one, so that unequal shares still converge. A flatter curve
	// leans more on it, and so does a very large fleet.
	fleetPowerCut = 0.65
	largeFleet    = 40.0

	// rush is how many limits a minute one process may send in company, or it would
	// take the whole first bucketful.
	rush = 3.0

	// Under a window, company is believed from this much spending beside ours, since
	// low estimates look like a small rival.
	leastRival = 0.5
	// windowSlack is the share of a sliding window that all leave, against calls that bunch.
	windowSlack = 0.04
	// takeBack is how much of that each takes back, low enough that twenty do not overshoot.
	takeBack = 0.25
	// leastPart lets a newcomer to a full window gain a share.
	leastPart = 0.01
	// More room than roomy is not slack. If others have left it, it is taken up in vacancyFill of a window.
	roomy       = 2 * windowSlack
	vacancyFill = 0.1
)

// ourShare returns how fast we may spend beside others on the key, and how much of
// that may be saved up. The rate is 0 when we are alone.
func (l *Reported) ourShare(now time.Time, at float64, c *Cost) (rate, credit float64) {
	if l.Managed || !l.company.present() {
		return 0, 0
	}
	most := rush * l.youngRate()
	if l.isBucket {
		return l.shareOfBucket(now, at, c, most)
	}
	s, others := l.poll.best(), l.company.ratio
	level := l.level(now) - l.Reserve*l.size
	spare := max(0, min(level, l.lowest.level())-l.size/2)
	if credit = l.credit(spare); l.company.certainty == 0 || others < leastRival && !l.exact() {
		return most, credit
	}
	easy := most * spare / l.size // whatever the model, half a limit that nobody uses is no cause to wait
	if s.kind == FixedWindow {
		// What is left is spread over the time that is left, so that few calls are on their
		// way when it runs out. The root of the fleet's size lets unequal shares converge.
		left := max(level-others*l.books.spentSince(&l.last.point), c.Amount)
		return min(most, easy+left/(s.start(at)+(1+windowSlack)*s.length-at)/math.Sqrt(1+others)), credit
	}
	// A burst would come round again in every window, so each sends evenly at its part
	// of the count. All give up a little, and take back some of what is free.
	part := max(1/(1+others), leastPart)
	free := clamp(l.lowest.level()/l.size-l.Reserve, 0, windowSlack)
	if at < l.vacancy.until {
		vacant := l.last.remaining - l.books.spentSince(&l.last.point) - (l.Reserve+roomy)*l.size
		easy += max(0, vacant) * math.Sqrt(part) / (vacancyFill * s.length)
	}
	return easy + s.rate()*(part*(1-l.Reserve)*(1-windowSlack)+takeBack*free*math.Sqrt(part)), credit
}

func (l *Reported) shareOfBucket(now time.Time, at float64, c *Cost, most float64) (rate, credit float64) {
	b, o, span := l.bucket, &l.company, l.span()
	kept := l.Reserve*b.size + l.unseen(at, c, max(0, l.books.spentSince(&l.last.point)))
	share := max(0, b.Level(now)-kept) / (span * (1 - l.Reserve))
	// A process that has been quiet may take its part of what lies above the knee at once.
	credit = l.credit((share - curveKnee) * span)
	if o.certainty == 0 {
		return most, credit
	}
	gain := clamp(span/b.rate/max(2*o.lag, tick), leastGain, curveGain)
	fleet := math.Pow((1+o.ratio)*max(1, o.ratio/largeFleet), 1-fleetPowerCut*gain/curveGain)
	rate = b.rate * math.Exp(gain*(share-curveKnee*o.certainty)) / fleet
	if l.squeeze.on {
		rate = max(rate, clearCompany*b.rate)
	}
	return min(most, rate), credit
}

// credit returns our part of what the limit has to spare. Suspicion alone takes little
// of it, since spending in the past looks the same.
func (l *Reported) credit(spare float64) float64 {
	const mostSuspected = 2
	if l.company.sighted {
		return max(0, spare) / (1 + l.company.size())
	}
	return max(0, spare) / (1 + max(l.company.ratio, min(l.company.suspected, mostSuspected)))
}

// Rivals returns how many others the readings of the first calls show beside us, or 0.
// Spending in the past lowers all of those readings alike, but a fleet that starts
// together puts its calls between ours. Tell every limit with a Sighted event.
func (l *Reported) Rivals() (rivals float64) {
	g, n := &l.books.log, len(l.samples)
	if !l.exact() || n < 2 || l.newest.sent > l.born+backlogGone {
		return 0
	}
	if l.company.certainty > 0 && l.company.ratio >= wary {
		return l.company.ratio
	}
	latest := &l.samples[n-1]
	together := g.upTo(latest.sent+reorderSpan) + l.books.refused.total
	for _, m := range l.samples[:n-1] {
		fall, blur := m.remaining-latest.remaining, 2*latest.rounding+1
		rise := min(-fall-l.bucket.rate*(latest.answered-m.answered), l.size-latest.remaining) // quota may have returned
		if math.Abs(m.sent-latest.sent) < reorderSpan && (rise > together+blur || fall > together+g.since(latest.sent+reorderSpan)+blur) {
			rivals = max(rivals, (2*l.size-m.remaining-latest.remaining)/together-1)
		}
	}
	return rivals
}
