package sluicehttp

import (
	"bufio"
	"cmp"
	"encoding/json"
	"encoding/xml"
	"io"
	"regexp"
	"strings"
	"time"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/sluicehttp/internal/ratehint"
)

// Taobao returns the profile of the Taobao Open Platform, whose errors come with
// HTTP 200, in JSON or XML. The endpoint is the method parameter, and the account
// is the [Fingerprint] of session. An [ErrorCode] holds code, sub_code and sub_msg.
func Taobao() Provider {
	return Provider{
		Call: func(r *Request, call sluice.Call) sluice.Call {
			call.Endpoint = cmp.Or(r.Params().Get("method"), call.Endpoint)
			call.Account = Fingerprint(r.Params().Get("session"))
			return call
		},
		Classify:     classifyTaobao,
		ClassifyCode: taobaoVerdict,
		Volatile:     []string{"timestamp", "sign"},
		// All APIs share one URL, so by URL any write would empty the cache.
		Resource: func(r *Request) string { return r.Params().Get("method") },
	}
}

func classifyTaobao(r *Reply) (sluice.Verdict, bool) {
	e, found := findTaobaoError(r.Body())
	if !found {
		return r.Standard()
	}
	v := taobaoVerdict(ErrorCode{Code: string(e.Code), SubCode: e.SubCode, Message: e.SubMsg})
	if wait, ok := ratehint.RetryAfter(r.Header); ok {
		v.RetryAfter = wait
	}
	return v, true
}

type taobaoError struct {
	Code    code   `json:"code" xml:"code"`
	SubCode string `json:"sub_code" xml:"sub_code"`
	SubMsg  string `json:"sub_msg" xml:"sub_msg"`
}

// findTaobaoError reads only as far as the name of the envelope of a success.
// An error that is cut short is still an error, with the fields that came first.
func findTaobaoError(body io.Reader) (taobaoError, bool) {
	in := bufio.NewReader(body)
	for {
		first, _, err := in.ReadRune()
		if err != nil || first == '<' || first == '{' {
			_ = in.UnreadRune()
			if first == '<' {
				return taobaoXML(xml.NewDecoder(in))
			}
			return taobaoJSON(json.NewDecoder(in))
		}
		if !strings.ContainsRune(" \t\r\n\uFEFF", first) {
			return taobaoError{}, false
		}
	}
}

func taobaoXML(d *xml.Decoder) (e taobaoError, found bool) {
	for {
		token, err := d.Token()
		if err != nil {
			return e, false
		}
		if root, ok := token.(xml.StartElement); ok {
			if found = root.Name.Local == "error_response"; found {
				_ = d.DecodeElement(&e, &root)
			}
			return e, found
		}
	}
}

func taobaoJSON(d *json.Decoder) (e taobaoError, found bool) {
	if _, err := d.Token(); err != nil {
		return e, false
	}
	for {
		token, _ := d.Token()
		name, ok := token.(string)
		if name == "error_response" {
			envelope := &e // null clears it
			_ = d.Decode(&envelope)
			return e, envelope != nil
		}
		if !ok || strings.HasSuffix(name, "_response") || d.Decode(new(json.RawMessage)) != nil {
			return e, false
		}
	}
}

var taobaoSubCodes = map[string]sluice.Verdict{
	"accesscontrol.limited-by-app-access-count":     {Class: sluice.ClassExhausted, Scope: sluice.ScopeApp},
	"accesscontrol.limited-by-api-access-count":     {Class: sluice.ClassThrottled, Scope: sluice.ScopeEndpoint, KeepRate: true},
	"accesscontrol.limited-by-app-api-access-count": {Class: sluice.ClassThrottled, Scope: sluice.ScopeEndpoint},
	"accesscontrol.limited-by-dynamic-access-count": {Class: sluice.ClassThrottled, Scope: sluice.ScopeEndpoint},

	"isp.call-limited":            {Class: sluice.ClassThrottled},
	"isp.qps-exceed":              {Class: sluice.ClassThrottled, Scope: sluice.ScopeApp},
	"isv.app-qps-over":            {Class: sluice.ClassThrottled, Scope: sluice.ScopeEndpoint},
	"isv.remote-service-error":    {Class: sluice.ClassTransient},
	"isp.session-invalid":         {Class: sluice.ClassUnauthorized},
	"isv.oauth-token-invalid":     {Class: sluice.ClassUnauthorized},
	"isp.null-pointer-exception":  {Class: sluice.ClassPermanent},
	"isp.top-parse-error":         {Class: sluice.ClassPermanent},
	"isp.top-mapping-parse-error": {Class: sluice.ClassPermanent},
}

var taobaoBan = regexp.MustCompile(`ban will last for (\d+) more second`)

func taobaoVerdict(e ErrorCode) sluice.Verdict {
	subCode, _, _ := strings.Cut(e.SubCode, ":")
	v, known := taobaoSubCodes[subCode]
	if !known && !strings.HasPrefix(subCode, "isp.") {
		v.Class = taobaoClass(e.Code)
	}
	if v.Class == sluice.ClassExhausted {
		const day, ahead = 24 * time.Hour, 8 * time.Hour // the quota's day is that of GMT+8
		now := time.Now().Add(ahead)
		v.RetryAfter = now.Truncate(day).Add(day).Sub(now)
	} else if ban := taobaoBan.FindStringSubmatch(e.Message); ban != nil && v.Class == sluice.ClassThrottled {
		seconds, _ := ratehint.Number(ban[1])
		v.RetryAfter = ratehint.Seconds(seconds)
	}
	return v
}

func taobaoClass(code string) sluice.Class {
	switch strings.TrimSpace(code) {
	case "4", "5", "6", "7", "8":
		return sluice.ClassThrottled
	case "10":
		return sluice.ClassTransient
	case "26", "27":
		return sluice.ClassUnauthorized
	}
	return sluice.ClassPermanent
}
