package governortest

import (
	"context"
	"fmt"
	"io"
	"time"
)

// deltas is how many pieces a streamed answer comes in, however long it is.
const deltas = 3

// A stream is a response body whose chunks become readable as time passes.
type stream struct {
	ctx    context.Context
	cancel context.CancelFunc
	hangUp func()
	chunks []chunk
	err    error // after the last chunk
}

type chunk struct {
	due  time.Time
	data string
}

// events is the wire form of a streamed answer.
type events struct {
	opening string
	delta   func(text string) string
	closing func() string
}

func (x *exchange) newStream(ctx context.Context) *stream {
	s := &stream{hangUp: x.finish, err: io.EOF}
	s.ctx, s.cancel = context.WithCancel(ctx)
	context.AfterFunc(s.ctx, x.finish)
	first := x.first.Add(x.back)
	if f := x.call.Fault; f != nil {
		if f.Status == 0 {
			s.chunks, s.err = []chunk{{first, ""}}, io.ErrUnexpectedEOF
		} else if x.request.endpoint == chat {
			s.chunks = []chunk{{first, data(x.errorBody(f))}}
		} else {
			s.chunks = []chunk{{first, "event: error\n" + data(x.errorBody(f))}}
		}
		return s
	}
	text := x.text()
	e := x.events(text)
	for i := range deltas {
		due := first.Add(x.end.Sub(x.first) * time.Duration(i) / (deltas - 1))
		s.chunks = append(s.chunks, chunk{due, e.delta(text[len(text)*i/deltas : len(text)*(i+1)/deltas])})
	}
	s.chunks[0].data = e.opening + s.chunks[0].data
	s.chunks[deltas-1].data += e.closing()
	return s
}

func (s *stream) Read(p []byte) (int, error) {
	if len(s.chunks) == 0 {
		return 0, s.err
	}
	next := &s.chunks[0]
	if err := sleep(s.ctx, time.Until(next.due)); err != nil {
		return 0, err
	}
	n := copy(p, next.data)
	if next.data = next.data[n:]; next.data == "" {
		s.chunks = s.chunks[1:]
	}
	return n, nil
}

func (s *stream) Close() error {
	s.hangUp()
	s.cancel()
	return nil
}

func data(payload string) string { return "data: " + payload + "\n\n" }

// event is a named event whose payload has that type and the given further fields.
func event(name, fields string) string {
	return "event: " + name + "\n" + data(`{"type":"`+name+`"`+fields+`}`)
}

func (x *exchange) events(text string) events {
	switch x.request.endpoint {
	case responses:
		return x.responsesEvents(text)
	case messages:
		return x.messageEvents()
	default:
		return x.chatEvents()
	}
}

func (x *exchange) chatEvents() events {
	fields := x.chatFields("chat.completion.chunk")
	choice := func(delta, finish string) string {
		return data(`{` + fields + `,"choices":[{"index":0,"delta":` + delta + `,"finish_reason":` + finish + `}]}`)
	}
	return events{
		opening: choice(`{"role":"assistant","content":""}`, "null"),
		delta:   func(text string) string { return choice(`{"content":"`+text+`"}`, "null") },
		closing: func() string {
			closing := choice(`{}`, quote(x.stopReason("stop", "length")))
			if x.request.streamUsage {
				closing += data(`{` + fields + `,"choices":[],"usage":` + x.chatUsage() + `}`)
			}
			return closing + data("[DONE]")
		},
	}
}

func (x *exchange) responsesEvents(text string) events {
	sequence := -1
	next := func(name, fields string) string {
		sequence++
		return event("response."+name, fmt.Sprintf(`,"sequence_number":%d,%s`, sequence, fields))
	}
	part := fmt.Sprintf(`"item_id":"msg_%d","output_index":0,"content_index":0,`, x.call.Number)
	item := x.outputItem("completed", outputText(text))
	return events{
		opening: next("created", `"response":`+x.responseObject("in_progress", "", "null")) +
			next("output_item.added", `"output_index":0,"item":`+x.outputItem("in_progress", "")) +
			next("content_part.added", part+`"part":`+outputText("")),
		delta: func(text string) string { return next("output_text.delta", part+`"delta":"`+text+`"`) },
		closing: func() string {
			return next("output_text.done", part+`"text":"`+text+`"`) +
				next("content_part.done", part+`"part":`+outputText(text)) +
				next("output_item.done", `"output_index":0,"item":`+item) +
				next("completed", `"response":`+x.responseObject("completed", item, x.responsesUsage()))
		},
	}
}

func (x *exchange) messageEvents() events {
	return events{
		opening: event("message_start", `,"message":`+x.message("", "null", 1)) +
			event("content_block_start", `,"index":0,"content_block":{"type":"text","text":""}`),
		delta: func(text string) string {
			return event("content_block_delta", `,"index":0,"delta":{"type":"text_delta","text":"`+text+`"}`)
		},
		closing: func() string {
			return event("content_block_stop", `,"index":0`) +
				event("message_delta", fmt.Sprintf(`,"delta":{"stop_reason":%q,"stop_sequence":null},"usage":%s`,
					x.stopReason("end_turn", "max_tokens"), x.messageUsage(x.call.Output))) +
				event("message_stop", "")
		},
	}
}
