package sluicetest

import (
	"go/ast"
	"go/parser"
	"go/token"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp"
)

var profiles = map[Dialect]func() sluicehttp.Provider{
	Standard: func() sluicehttp.Provider { return sluicehttp.Provider{} }, Alibaba1688: sluicehttp.Alibaba1688,
	AmazonSellingPartner: sluicehttp.AmazonSellingPartner, Anthropic: sluicehttp.Anthropic, AWS: sluicehttp.AWS,
	DingTalk: sluicehttp.DingTalk, Discord: sluicehttp.Discord, Feishu: sluicehttp.Feishu, GitHub: sluicehttp.GitHub,
	Google: sluicehttp.Google, HubSpot: sluicehttp.HubSpot, Nginx: sluicehttp.Nginx, OpenAI: sluicehttp.OpenAI,
	Salesforce: sluicehttp.Salesforce, Shopify: sluicehttp.Shopify, Stripe: sluicehttp.Stripe, Taobao: sluicehttp.Taobao,
	Telegram: sluicehttp.Telegram, WeChat: sluicehttp.WeChat,
}

func TestEveryProfileHasADialect(t *testing.T) {
	files, err := filepath.Glob("../sluicehttp/*.go")
	require.NoError(t, err)
	found := 0
	for _, name := range slices.DeleteFunc(files, func(name string) bool { return strings.HasSuffix(name, "_test.go") }) {
		file, err := parser.ParseFile(token.NewFileSet(), name, nil, 0)
		require.NoError(t, err)
		for _, decl := range file.Decls {
			if f, ok := decl.(*ast.FuncDecl); ok && f.Recv == nil && f.Name.IsExported() && f.Type.Results.NumFields() == 1 {
				if result, ok := f.Type.Results.List[0].Type.(*ast.Ident); ok && result.Name == "Provider" {
					assert.Contains(t, profiles, Dialect(f.Name.Name))
					found++
				}
			}
		}
	}
	assert.Len(t, profiles, found+1)
}

// judge is what the dialect's profile makes of one more reply.
func judge(t *testing.T, p *Provider, url string) error {
	resp, err := p.RoundTrip(httptest.NewRequest(http.MethodGet, url, nil))
	require.NoError(t, err)
	defer resp.Body.Close()
	return profiles[p.config.Dialect]().Check(resp)
}

func TestEachProfileReadsItsDialect(t *testing.T) {
	// The wait is 7.5 s. The others name none, or one that is in their documents.
	waits := map[Dialect]time.Duration{
		Standard: 7500 * ms, Anthropic: 7500 * ms, OpenAI: 7500 * ms, Discord: 7500 * ms, GitHub: 7500 * ms,
		Feishu: 8 * time.Second, Google: 8 * time.Second, Taobao: 8 * time.Second, Telegram: 8 * time.Second,
	}
	namesASpentDay := []Dialect{Anthropic, AWS, DingTalk, Feishu, Google, HubSpot, OpenAI, Salesforce, Taobao, WeChat}
	for d := range profiles {
		for _, limit := range []sluice.Limit{
			{Per: 8 * time.Second}, {Per: 8 * time.Second, Kind: sluice.Bucket}, {Per: 8 * time.Second, Kind: sluice.Fixed}, {Kind: sluice.Daily}, {Kind: sluice.Concurrent},
		} {
			bubble(t, string(d)+" "+limit.Kind.String(), func(t *testing.T) {
				limit.Name, limit.Quota = "app", 1
				p := NewProvider(ProviderConfig{Dialect: d, Limits: []sluice.Limit{limit}})
				require.NoError(t, judge(t, p, api))
				if time.Sleep(500 * ms); limit.Kind == sluice.Concurrent {
					p.SetQuota("app", 0)
				}
				v, class := verdict(t, judge(t, p, api)), sluice.ClassThrottled
				if limit.Kind == sluice.Daily && slices.Contains(namesASpentDay, d) {
					class = sluice.ClassExhausted
				}
				assert.Equal(t, class, v.Class)
				if wait, named := waits[d]; named && limit.Per > 0 {
					assert.Equal(t, wait, v.RetryAfter)
				}

				time.Sleep(day)
				p.SetQuota("app", 1)
				p.SetDown(true)
				assert.Equal(t, sluice.Verdict{}, verdict(t, judge(t, p, api)), "an outage is transient")
			})
		}
	}
}

func TestPointsAreRefusedInTheirOwnWords(t *testing.T) {
	bubble(t, "Shopify", func(t *testing.T) {
		p := NewProvider(ProviderConfig{Dialect: Shopify, Limits: []sluice.Limit{{Quota: 100, Per: time.Second, Burst: 1500, Kind: sluice.Bucket, Unit: sluice.Points}}})
		const url = api + "admin/api/2026-10/graphql.json"
		require.NoError(t, judge(t, p, url))
		assert.Equal(t, sluice.Verdict{Class: sluice.ClassThrottled, RetryAfter: 5 * time.Second}, verdict(t, judge(t, p, url)))
	})
	bubble(t, "GitHub", func(t *testing.T) {
		p := NewProvider(ProviderConfig{Dialect: GitHub, Limits: []sluice.Limit{{Quota: 1, Per: 5 * time.Second, Unit: sluice.Points}}})
		require.NoError(t, judge(t, p, api))
		assert.Equal(t, sluice.Verdict{Class: sluice.ClassThrottled, Scope: sluice.ScopeAccount, RetryAfter: 5 * time.Second}, verdict(t, judge(t, p, api)))
	})
}

func TestAGuardWithNoLimitsKeepsToTheBudgetThatItIsTold(t *testing.T) {
	for d, limit := range map[Dialect]sluice.Limit{
		GitHub:    {Quota: 5, Per: time.Minute, Kind: sluice.Fixed},
		Discord:   {Quota: 5, Per: 5 * time.Second, Kind: sluice.Fixed},
		HubSpot:   {Quota: 10, Per: 10 * time.Second},
		Shopify:   {Quota: 2, Per: time.Second, Kind: sluice.Bucket, Burst: 40},
		OpenAI:    {Quota: 20, Per: time.Minute, Kind: sluice.Bucket, Burst: 20},
		Anthropic: {Quota: 20, Per: time.Minute, Kind: sluice.Bucket, Burst: 20},
	} {
		bubble(t, string(d), func(t *testing.T) {
			p := NewProvider(ProviderConfig{Dialect: d, Limits: []sluice.Limit{limit}, Latency: 10 * ms})
			transport, err := sluicehttp.NewTransport(newGuard(t, sluice.Config{MaxWait: time.Hour}), sluicehttp.Config{Base: p, Provider: profiles[d]()})
			require.NoError(t, err)
			for range 100 {
				_, err := send(t.Context(), transport, http.MethodGet, api, "")
				require.NoError(t, err)
			}
			assert.Zero(t, p.Stats().Throttled)
		})
	}
}
