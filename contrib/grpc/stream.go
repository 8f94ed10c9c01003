package sluicegrpc

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/layered"
)

// startSpan is how long a stream may be silent before it counts as started. It
// must end, or a quiet stream would hold a breaker's probe for ever.
const startSpan = time.Second

// StreamClientInterceptor guards the start of each stream: its opening, and
// then its first reply or a second of silence. Messages are not limited. The stream
// counts at a Concurrent limit until it ends: when RecvMsg returns an error or the one
// reply of a client stream, or its context ends. Until then [sluice.Correct] and
// [sluice.Guard.Hold] work with its Context.
//
// A stream that fails to open is retried. One that the server turns away is
// not, since its messages are not kept: RecvMsg returns the server's error, and
// the pause that it asks for holds back the next stream.
func StreamClientInterceptor(g *sluice.Guard, cfg Config) grpc.StreamClientInterceptor {
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		call := cfg.describe(ctx, nil, outbound(method))
		s := &stream{caller: ctx, call: call, opened: make(chan struct{}), reply: make(chan error, 1), judged: make(chan struct{})}
		open := func(attempt context.Context) (grpc.ClientStream, error) {
			// The attempt's timeout bounds the opening, but not the stream's life.
			life, cancel := context.WithCancel(layered.Context(ctx, context.WithoutCancel(attempt), ctx))
			defer context.AfterFunc(attempt, cancel)()
			permit := g.Hold(context.WithoutCancel(attempt), call)
			end := func(err error) {
				if cancel(); err != nil {
					err = context.Canceled // no success, and no verdict: the guard judges only the start
				}
				permit.Release(err)
			}
			opened, err := streamer(life, desc, cc, method, append(slices.Clip(opts), grpc.OnFinish(end))...)
			if err != nil {
				end(err)
			} else if g.Settings().Utilization == sluice.Auto {
				go func() { // until the stream ends, at the latest
					if header, _ := opened.Header(); header != nil {
						g.Replied(attempt)
					}
				}()
			}
			return opened, err
		}
		var err error
		var panicked any
		// The guarded call outlives this one, to learn how the server answers.
		go func() {
			defer close(s.judged)
			defer func() {
				if s.ClientStream == nil {
					panicked = recover()
				}
			}()
			_, err = sluice.Do(ctx, g, call, func(attempt context.Context) (struct{}, error) {
				return struct{}{}, s.start(attempt, open)
			})
			if s.ClientStream != nil && ctx.Err() == nil {
				sluice.Withhold(ctx, err, false) // RecvMsg returns the server's own
			}
		}()

		select {
		case <-s.opened:
		case <-s.judged:
		}
		if s.ClientStream != nil {
			return s, nil
		}
		if panicked != nil {
			panic(panicked)
		}
		return nil, withStatus(ctx, err)
	}
}

type stream struct {
	grpc.ClientStream // set before opened is closed
	caller            context.Context
	call              sluice.Call
	opened            chan struct{}
	reply             chan error    // the first outcome of RecvMsg, marked
	judged            chan struct{} // closed once the guard has acted on it
	first             sync.Once
}

func (s *stream) start(attempt context.Context, open func(context.Context) (grpc.ClientStream, error)) error {
	opened, err := open(attempt)
	if sluice.Refusal(err) != nil {
		return err
	}
	if err != nil {
		if attempt.Err() != nil {
			err = status.FromContextError(attempt.Err()).Err()
		}
		return failure{err: err}.unsent(s.caller, s.call)
	}
	s.ClientStream = opened
	close(s.opened)

	select {
	case err := <-s.reply:
		return err
	case <-s.caller.Done():
		return sluice.Mark(s.caller.Err(), sluice.Verdict{NoRetry: true})
	case <-time.After(startSpan):
		return nil
	}
}

func (s *stream) RecvMsg(m any) error {
	err := s.ClientStream.RecvMsg(m)
	s.first.Do(func() {
		if err == nil || errors.Is(err, io.EOF) {
			s.reply <- nil
		} else {
			f := failure{err: err, trailer: s.Trailer()}
			f.header, _ = s.Header()
			v := f.verdict(s.caller, s.call)
			v.NotApplied = v.NotApplied || v.Class == sluice.ClassThrottled && !v.NoRetry && f.header == nil
			v.NoRetry = true
			s.reply <- sluice.Mark(err, v)
		}
		<-s.judged // so that the caller's next stream meets the pause
	})
	return err
}
