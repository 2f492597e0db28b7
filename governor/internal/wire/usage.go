package wire

// Usage is what a call cost, as far as its response shows.
type Usage struct {
	// Input is the whole prompt, cache reads and writes included.
	Input float64
	// CacheRead is the part of Input that came from the provider's cache.
	CacheRead float64
	// Output includes reasoning.
	Output float64
	// InputKnown and OutputKnown are set for counts that the server gave. Without
	// OutputKnown, Output is estimated from the text that passed.
	InputKnown, OutputKnown bool
}

// counter is a usage field, under any of its names.
type counter uint8

const (
	promptCount counter = iota // includes cached tokens
	inputCount                 // excludes those in the next two, if they are sent
	cacheReadCount
	cacheWriteCount
	cachedCount // a part of the prompt or input count
	toolPromptCount
	outputCount  // this and the rest cover output
	thoughtCount // outside the output count
	totalCount
	counters
)

func counterNamed(key []byte) (counter, bool) {
	switch string(key) {
	case "prompt_tokens", "promptTokenCount":
		return promptCount, true
	case "input_tokens", "inputTokens", "total_input_tokens", "inputTokenCount":
		return inputCount, true
	case "cache_read_input_tokens", "cacheReadInputTokens", "cacheReadInputTokenCount":
		return cacheReadCount, true
	case "cache_creation_input_tokens", "cacheWriteInputTokens", "cacheWriteInputTokenCount":
		return cacheWriteCount, true
	case "cached_tokens", "cachedContentTokenCount", "prompt_cache_hit_tokens", "num_cached_tokens", "total_cached_tokens":
		return cachedCount, true
	case "toolUsePromptTokenCount":
		return toolPromptCount, true
	case "completion_tokens", "output_tokens", "outputTokens", "candidatesTokenCount", "total_output_tokens", "outputTokenCount":
		return outputCount, true
	case "thoughtsTokenCount":
		return thoughtCount, true
	case "total_tokens", "totalTokens", "totalTokenCount":
		return totalCount, true
	}
	return 0, false
}

// tally gathers usage over a whole response. Streams repeat their counts as
// running totals, so each counter keeps its highest value.
type tally struct {
	counts [counters]int64
	// outputFinal is set once a count covers the output, as the one that opens a stream does not.
	outputFinal bool
	// textBytes and textPieces measure the output that no count covers yet.
	textBytes, textPieces int
	sawText               bool
}

// reported returns the server's own counts, whatever its dialect.
func (t *tally) reported() Usage {
	n := &t.counts
	input, output := n[promptCount], n[outputCount]+n[thoughtCount]
	if input == 0 {
		input = n[inputCount] + n[cacheReadCount] + n[cacheWriteCount]
	}
	input += n[toolPromptCount]
	if input == 0 && t.textBytes == 0 {
		input = max(n[totalCount]-output, 0)
	}
	if input > 0 {
		// xAI counts reasoning in the total but not in the output.
		output = max(output, n[totalCount]-input)
	}
	cached := min(max(n[cacheReadCount], n[cachedCount]), input)
	return Usage{Input: float64(input), CacheRead: float64(cached), Output: float64(output), InputKnown: input > 0}
}

func (t *tally) usage() Usage {
	u := t.reported()
	u.OutputKnown = t.outputFinal && t.textBytes == 0 && u.Input+u.Output > 0
	// No piece of a stream is less than a token.
	u.Output += float64(max((t.textBytes+bytesPerToken-1)/bytesPerToken, t.textPieces))
	return u
}
