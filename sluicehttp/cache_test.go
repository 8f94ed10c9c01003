package sluicehttp_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

var (
	minute    = sluicehttp.Policy{TTL: time.Minute}
	staleHour = sluicehttp.Policy{TTL: time.Minute, StaleFor: time.Hour}
	postReads = sluicehttp.Policy{TTL: time.Minute, ReadByPOST: true}
)

func cacheAll(policy sluicehttp.Policy) sluicehttp.CacheConfig {
	return sluicehttp.CacheConfig{Route: func(*sluicehttp.Request) sluicehttp.Policy { return policy }}
}

func cachedRig(t *testing.T, policy sluicehttp.Policy, answer func(visit) reply) *rig {
	return newRig(t, sluice.Config{}, sluicehttp.Config{Cache: cacheAll(policy)}, answer)
}

// counting answers with the number of the visit.
func counting(headerLines ...string) func(visit) reply {
	return func(v visit) reply { return says(200, strconv.Itoa(v.n), headerLines...) }
}

func slowly(answer func(visit) reply) func(visit) reply {
	return func(v visit) reply {
		time.Sleep(100 * time.Millisecond)
		return answer(v)
	}
}

// together sends n requests at once.
func (r *rig) together(n int, target string) []reply {
	replies := make([]reply, n)
	var wg sync.WaitGroup
	for i := range replies {
		wg.Go(func() { replies[i] = r.get(target, fmt.Sprint("X-Request-Id: ", i)) })
		synctest.Wait()
	}
	wg.Wait()
	return replies
}

func TestAHitIsMarkedAndCarriesNothingPersonal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, minute, counting("Set-Cookie: id=1", "Age: 3", "RateLimit: limit=100, remaining=99, reset=5", "X-RateLimit-Used: 1", "X-Kept: yes"))
		miss := r.get("/a")
		assert.Equal(t, "sluice; fwd=miss; stored", miss.header.Get("Cache-Status"))
		assert.Equal(t, "id=1", miss.header.Get("Set-Cookie"))
		miss.header.Set("X-Kept", "scribbled")
		r.get("/a").header.Set("X-Kept", "scribbled")

		time.Sleep(10 * time.Second)
		hit := r.get("/a")
		assert.Equal(t, "1", hit.body)
		assert.Equal(t, header("Age: 13", "Cache-Status: sluice; hit; ttl=50", "X-Kept: yes"), hit.header)
		assert.EqualValues(t, 1, r.guard.Stats().Admitted)

		time.Sleep(time.Minute)
		assert.Equal(t, "2", r.get("/a").body)
	})
}

func TestSellersNeverSeeEachOthersItems(t *testing.T) {
	for name, build := range map[string]func(params string) *http.Request{
		"query": func(params string) *http.Request { return request("GET /router/rest?"+params, "") },
		"form":  func(params string) *http.Request { return request("POST /router/rest", params, formType) },
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{
				Provider: sluicehttp.Taobao(),
				Call:     func(*sluicehttp.Request, sluice.Call) sluice.Call { return sluice.Call{} }, // the key must not need Account
				Cache:    cacheAll(postReads),
			}, slowly(func(v visit) reply {
				_, seller, _ := strings.Cut(v.URL.RawQuery+v.body, "session=")
				return says(200, seller)
			}))
			var wg sync.WaitGroup
			for i := range 40 {
				wg.Go(func() {
					time.Sleep(time.Duration(i) * 10 * time.Millisecond)
					seller := []string{"alice", "bob"}[i%2]
					got := r.try(build(fmt.Sprintf("timestamp=%d&method=taobao.item.get&sign=%x&num_iid=1&session=%s", i, i, seller)))
					assert.Equal(t, seller, got.body)
				})
			}
			wg.Wait()
			assert.Len(t, r.seen(), 2)
		})
	}
}

func TestWhichRequestsShareAReply(t *testing.T) {
	get := func(target string, headerLines ...string) *http.Request {
		return request("GET "+target, "", headerLines...)
	}
	for name, tc := range map[string]struct {
		a, b   *http.Request
		shared bool
	}{
		"order of parameters": {get("/?a=1&b=2"), get("/?b=2&a=1"), true},
		"tracing":             {get("/", "traceparent: 1"), get("/", "traceparent: 2"), true},
		"1688 signature":      {get("/?_aop_signature=1&_aop_timestamp=1"), get("/?_aop_signature=2&_aop_timestamp=2"), true},
		"same POST":           {request("POST /", "1"), request("POST /", "1"), true},
		"HEAD":                {request("HEAD /", ""), request("HEAD /", ""), true},
		"order of values":     {get("/?a=1&a=2"), get("/?a=2&a=1"), false},
		"malformed values":    {get("/?a=%zz;1"), get("/?a=%zz;2"), false},
		"1688 token":          {get("/?access_token=1"), get("/?access_token=2"), false},
		"Authorization":       {get("/", "Authorization: 1"), get("/", "Authorization: 2"), false},
		"Cookie":              {get("/", "Cookie: 1"), get("/"), false},
		"unknown header":      {get("/", "Private-Token: 1"), get("/", "Private-Token: 2"), false},
		"Vary":                {get("/", "Accept-Language: en"), get("/", "Accept-Language: zh"), false},
		"user information":    {get("https://u:1@api.test/"), get("https://u:2@api.test/"), false},
		"host":                {get("https://a.test/"), get("https://b.test/"), false},
		"escaped path":        {get("/a%2Fb"), get("/a/b"), false},
		"HEAD then GET":       {request("HEAD /", ""), get("/"), false},
		"other POST":          {request("POST /", "1"), request("POST /", "2"), false},
		"huge POST":           {request("POST /", strings.Repeat("x", 1<<20)+"1"), request("POST /", strings.Repeat("x", 1<<20)+"2"), false},
		"PUT":                 {request("PUT /", "1"), request("PUT /", "1"), false},
		"Range":               {get("/", "Range: bytes=0-0"), get("/", "Range: bytes=0-0"), false},
		"conditional":         {get("/", "If-None-Match: x"), get("/", "If-None-Match: x"), false},
		"no-store":            {get("/", "Cache-Control: no-store"), get("/"), false},
		"no-cache":            {get("/"), get("/", "Cache-Control: no-cache"), false},
		"max-age, met":        {get("/"), get("/", "Cache-Control: max-age=5"), true},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: sluicehttp.Alibaba1688(), Cache: cacheAll(postReads)}, counting("Vary: Accept-Language"))
			require.NoError(t, r.try(tc.a).err)
			require.NoError(t, r.try(tc.b).err)
			assert.Equal(t, tc.shared, len(r.seen()) == 1)
		})
	}
}

func TestAPOSTIsAWriteUnlessTheRouteSaysOtherwise(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, minute, counting())
		assert.NotEqual(t, r.send("POST /items", "tea").body, r.send("POST /items", "tea").body)

		r = cachedRig(t, postReads, inTurn(says(500, ""), fine))
		assert.Equal(t, "fine", r.send("POST /items", "tea").body)
		assert.Equal(t, "tea", r.seen()[1].body)
	})
}

func TestIdentityKeepsApartUsersWhomOnlySignKnows(t *testing.T) {
	type userKey struct{}
	user := func(r *sluicehttp.Request) string { return r.Context().Value(userKey{}).(string) }
	synctest.Test(t, func(t *testing.T) {
		cfg := sluicehttp.Config{Cache: cacheAll(minute), Sign: func(r *sluicehttp.Request) error {
			r.Header.Set("Authorization", user(r))
			return nil
		}}
		cfg.Cache.Identity = user
		r := newRig(t, sluice.Config{}, cfg, func(v visit) reply { return says(200, v.Header.Get("Authorization")) })
		for _, name := range []string{"alice", "bob", "alice", "bob"} {
			assert.Equal(t, name, r.try(request("GET /me", "").WithContext(context.WithValue(t.Context(), userKey{}, name))).body)
		}
		assert.Len(t, r.seen(), 2)
	})
}

func TestReadersShareOneLoadEvenIfTheFirstCancels(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, minute, slowly(counting()))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, cancel)
		go func() { assert.ErrorIs(t, r.try(request("GET /a", "").WithContext(ctx)).err, context.Canceled) }()
		synctest.Wait()
		for _, got := range r.together(5, "/a") {
			assert.Equal(t, "1", got.body)
			assert.Equal(t, "sluice; fwd=miss; stored; collapsed", got.header.Get("Cache-Status"))
		}
	})
}

func TestRepliesThatOnlyTheirOwnReaderMayHave(t *testing.T) {
	large := strings.Repeat("x", 2<<20)
	for name, tc := range map[string]struct {
		answer func(id string) reply
		suffix string
	}{
		"no-store":        {answer: func(id string) reply { return says(200, id, "Cache-Control: private, No-Store") }},
		"no-store 403":    {answer: func(id string) reply { return says(403, id, "Cache-Control: no-store") }},
		"Vary on all":     {answer: func(id string) reply { return says(200, id, "Vary: *") }},
		"Vary on tracing": {answer: func(id string) reply { return says(200, id, "Vary: Accept, x-request-id") }},
		"event stream":    {answer: func(id string) reply { return says(200, id, "Content-Type: text/event-stream") }},
		"large":           {func(id string) reply { return says(200, id+large) }, large},
		"large, chunked":  {func(id string) reply { return reply{status: 200, stream: drip(0, id, large)} }, large},
		"slow, chunked":   {func(id string) reply { return reply{status: 200, stream: drip(time.Minute, id, "z")} }, "z"},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := cachedRig(t, minute, slowly(func(v visit) reply { return tc.answer(v.Header.Get("X-Request-Id")) }))
			for range 2 {
				for i, got := range r.together(3, "/a") {
					assert.True(t, got.body == strconv.Itoa(i)+tc.suffix, "reader %d got %.20q", i, got.body)
				}
			}
			assert.Len(t, r.seen(), 6)
		})
	}
}

func TestFailuresAreSharedButNotKept(t *testing.T) {
	for name, failure := range map[string]reply{
		"throttle under 200": taobaoJSON(7, "", "This ban will last for 2 more seconds"),
		"error under 200":    taobaoJSON(11, "", ""),
		"429":                says(429, "later", "Retry-After: 2", "Cache-Control: no-store"),
		"500":                says(500, "oops"),
		"302":                says(302, "elsewhere"),
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRig(t, sluice.Config{Retry: sluice.RetryConfig{Attempts: 1}},
				sluicehttp.Config{Provider: sluicehttp.Taobao(), Cache: cacheAll(minute)}, slowly(inTurn(failure, fine)))
			for _, got := range r.together(3, "/") {
				assert.Equal(t, failure.body, got.body)
				assert.Equal(t, failure.header.Get("Retry-After"), got.header.Get("Retry-After"))
			}
			assert.Len(t, r.seen(), 1)
			assert.Equal(t, "fine", r.get("/").body)
		})
	}
}

func TestAHitDoesNotRenewOldQuotaNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, minute, inTurn(says(200, "", "RateLimit: limit=9, remaining=0, reset=10"), fine))
		r.get("/a")
		time.Sleep(11 * time.Second)
		start := time.Now()
		r.get("/a")
		r.get("/b")
		assert.Zero(t, time.Since(start))
		assert.Len(t, r.seen(), 2)
	})
}

func TestNotFoundIsKeptBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, sluicehttp.Policy{TTL: time.Hour}, inTurn(says(404, "none"), fine))
		r.get("/a")
		got := r.get("/a")
		assert.Equal(t, 404, got.status)
		assert.Equal(t, "none", got.body)
		time.Sleep(31 * time.Second)
		assert.Equal(t, "fine", r.get("/a").body)
	})
}

func TestABusyRouteIsRefreshedAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, postReads, slowly(counting()))
		r.send("POST /a", "query")
		for range 300 {
			time.Sleep(time.Second)
			start := time.Now()
			r.send("POST /a", "query")
			require.Zero(t, time.Since(start))
		}
		time.Sleep(time.Second)
		assert.InDelta(t, 6, len(r.seen()), 1)
		for _, v := range r.seen() {
			assert.Equal(t, "query", v.body)
		}
	})
}

func TestWhenAStaleReplyStandsIn(t *testing.T) {
	old := says(200, "old")
	for name, tc := range map[string]struct {
		policy      sluicehttp.Policy
		first, then reply
		after       time.Duration
		stale       bool
	}{
		"500":             {staleHour, old, says(500, "new"), 2 * time.Minute, true},
		"429":             {staleHour, old, says(429, "new", "Retry-After: 600"), 2 * time.Minute, true},
		"network":         {staleHour, old, reply{err: io.EOF}, 2 * time.Minute, true},
		"not opted in":    {minute, old, says(500, "new"), 2 * time.Minute, false},
		"too old":         {staleHour, old, says(500, "new"), 2 * time.Hour, false},
		"must-revalidate": {staleHour, says(200, "old", "Cache-Control: must-revalidate"), says(500, "new"), 2 * time.Minute, false},
		"no-cache":        {staleHour, says(200, "old", "Cache-Control: no-cache"), says(500, "new"), 0, false},
		"revoked":         {staleHour, old, says(401, "new"), 2 * time.Minute, false},
		"forbidden":       {staleHour, old, says(403, "new"), 2 * time.Minute, false},
		"deleted":         {staleHour, old, says(404, "new"), 2 * time.Minute, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := cachedRig(t, tc.policy, inTurn(tc.first, tc.then))
			r.get("/a")
			time.Sleep(tc.after)
			got := r.get("/a")
			if !tc.stale {
				assert.Equal(t, "new", got.body)
				return
			}
			assert.Equal(t, "old", got.body)
			assert.Regexp(t, `^12[01]$`, got.header.Get("Age"))
			assert.Regexp(t, `^sluice; hit; ttl=-6[01]; detail=stale$`, got.header.Get("Cache-Status"))
		})
	}
}

func TestARouteThatTurnsNoStoreLosesItsOldReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, staleHour, inTurn(says(200, "old"), says(200, "new", "Cache-Control: no-store"), says(500, "down")))
		r.get("/a")
		time.Sleep(2 * time.Minute)
		assert.Equal(t, "new", r.get("/a").body)
		assert.Equal(t, "down", r.get("/a").body)
	})
}

func TestRevalidationByETag(t *testing.T) {
	for name, tc := range map[string]struct {
		control string
		gap     time.Duration
	}{"expired": {"private", 2 * time.Minute}, "no-cache": {"no-cache", 0}} {
		inBubble(t, name, func(t *testing.T) {
			r := cachedRig(t, minute, inTurn(
				says(200, "one", `ETag: "1"`, "X-Seen: first", "Cache-Control: "+tc.control),
				says(304, "", "X-Seen: again", "Content-Length: 0"),
				says(200, "two", `ETag: "2"`),
			))
			r.get("/a")
			time.Sleep(tc.gap)
			got := r.get("/a")
			assert.Equal(t, says(200, "one", `ETag: "1"`, "X-Seen: again", "Cache-Control: "+tc.control,
				"Age: 0", "Cache-Status: sluice; fwd=stale; fwd-status=304"), got)
			time.Sleep(tc.gap)
			assert.Equal(t, "two", r.get("/a").body)
			assert.Equal(t, `"1"`, r.seen()[2].Header.Get("If-None-Match"))
		})
	}
}

func TestAWriteDropsEveryCredentialsCopy(t *testing.T) {
	for name, tc := range map[string]struct {
		line    string
		answer  reply
		dropped bool
	}{
		"PUT":             {"PUT /items/1", says(204, ""), true},
		"PATCH":           {"PATCH /items/1?notify=0", fine, true},
		"DELETE":          {"DELETE /items/1", fine, true},
		"Location":        {"POST /items", says(201, "", "Location: /items/1"), true},
		"unknown outcome": {"POST /items/1", reply{err: io.EOF}, true},
		"another URL":     {"PUT /items/2", fine, false},
		"another host":    {"POST https://other.test/", says(201, "", "Location: "+api+"/items/1"), false},
		"rejected":        {"PUT /items/1", says(422, ""), false},
		"OPTIONS":         {"OPTIONS /items/1", fine, false},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := cachedRig(t, minute, func(v visit) reply {
				if v.Method == http.MethodGet {
					return counting()(v)
				}
				return tc.answer
			})
			read := func(user int) string { return r.get("/items/1?fields=a", fmt.Sprint("Authorization: ", user)).body }
			var before [10]string
			for user := range before {
				before[user] = read(user)
			}
			r.try(request(tc.line, "", "Authorization: writer"))
			for user := range before {
				assert.Equal(t, tc.dropped, read(user) != before[user])
			}
		})
	}
}

func TestAReadAfterAWriteDoesNotJoinAnOlderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := cachedRig(t, minute, slowly(counting()))
		go r.get("/a")
		synctest.Wait()
		r.transport.Invalidate(api + "/a")
		assert.Equal(t, "2", r.get("/a").body)
		time.Sleep(time.Second)
		assert.Equal(t, "2", r.get("/a").body)
	})
}

func TestOneTaobaoWriteDoesNotEmptyTheCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: sluicehttp.Taobao(), Cache: cacheAll(minute)}, counting())
		r.get("/router/rest?method=taobao.item.get")
		r.send("POST /router/rest", "method=taobao.trade.memo.add", formType)
		assert.Equal(t, "1", r.get("/router/rest?method=taobao.item.get").body)
	})
}

// A discreetRelay fails the test if it is given a secret.
type discreetRelay struct {
	sluice.Relay
	t *testing.T
}

func (r discreetRelay) Publish(topic string, message []byte) {
	assert.NotContains(r.t, topic+string(message), "SECRET")
	r.Relay.Publish(topic, message)
}

func TestAWriteReachesTheOtherInstances(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fleet := sluicetest.NewFleet(sluicetest.FleetConfig{})
		instance := func() *rig {
			return newRig(t, sluice.Config{Partition: sluice.Partition{Relay: discreetRelay{fleet.Join(), t}}}, sluicehttp.Config{Cache: cacheAll(minute)}, counting())
		}
		writer, reader := instance(), instance()
		const target = "/SECRET?token=SECRET"
		writer.get(target, "Authorization: SECRET")
		reader.get(target, "Authorization: another")
		writer.send("PUT "+target, "")
		synctest.Wait()
		assert.Equal(t, "2", reader.get(target, "Authorization: another").body)
	})
}

func TestTheCacheKeepsToItsBytes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := sluicehttp.Config{Cache: cacheAll(minute)}
		cfg.Cache.MaxBytes = 1 << 20
		r := newRig(t, sluice.Config{}, cfg, inTurn(says(200, strings.Repeat("x", 10<<10))))
		for i := range 500 {
			r.get(fmt.Sprint("/", i))
		}
		stats := r.guard.Stats().Caches[0]
		assert.LessOrEqual(t, stats.Cost, cfg.Cache.MaxBytes)
		assert.InDelta(t, 75, stats.Entries, 25)
	})
}

func TestPriorityReachesACachedRoute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRig(t, onePerSecond, sluicehttp.Config{Cache: cacheAll(minute), Call: func(r *sluicehttp.Request, call sluice.Call) sluice.Call {
			if r.URL.Path != "/normal" {
				call.Priority = sluice.Critical
			}
			return call
		}}, counting())
		r.get("/first")
		go r.try(request("GET /demoted", "").WithContext(sluice.WithPriority(t.Context(), sluice.Background)))
		synctest.Wait()
		go r.get("/normal")
		synctest.Wait()
		assert.Equal(t, "2", r.get("/critical").body)
		time.Sleep(time.Minute)
		assert.Equal(t, "/demoted", r.seen()[3].URL.Path)
	})
}

func TestAReplyThatTheProfileCannotReadIsNotKept(t *testing.T) {
	for name, tc := range map[string]struct {
		provider sluicehttp.Provider
		visits   int
	}{"errors in the body": {sluicehttp.Taobao(), 2}, "errors in the status": {visits: 1}} {
		inBubble(t, name, func(t *testing.T) {
			const packed = "\x1b\x2a perhaps a throttle"
			r := newRig(t, sluice.Config{}, sluicehttp.Config{Provider: tc.provider, Cache: cacheAll(minute)}, inTurn(says(200, packed, "Content-Encoding: br")))
			for range 2 {
				assert.Equal(t, packed, r.get("/?method=item.get", "Accept-Encoding: br").body)
			}
			assert.Len(t, r.seen(), tc.visits)
		})
	}
}

func TestAnEntryDoesNotHoldOnToItsRequest(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	transport := newTransport(t, newGuard(t, sluice.Config{}), sluicehttp.Config{
		Base: answersEarly(func(req *http.Request) { req.Body.Close() }), Provider: sluicehttp.Taobao(), Cache: cacheAll(postReads),
	})
	before := heap()
	for i := range 64 {
		require.NoError(t, fetch(transport, request("POST /", fmt.Sprint("method=item.get&ids=", i, strings.Repeat("0", 256<<10)), formType)).err)
	}
	assert.Less(t, heap()-before, int64(4<<20), "the requests came to 16 MiB")
}
