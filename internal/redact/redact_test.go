package redact

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestURLs(t *testing.T) {
	for text, want := range map[string]string{
		"no address?here":                                                                                 "no address?here",
		`Get "https://h/p?session=SECRET": EOF`:                                                           `Get "https://h/p": EOF`,
		`Get "https://h/p?q=a \"b\" c&sign=SECRET": EOF`:                                                  `Get "https://h/p": EOF`,
		"http://me:SECRET@h/a@b#SECRET then ftp://h?SECRET":                                               "http://h/a@b then ftp://h",
		`Get "h/p?q=a b&sign=SECRET": no scheme`:                                                          `Get "h/p": no scheme`,
		"GET /a?session=SECRET gave 500, as did ?b=SECRET":                                                "GET /a gave 500, as did ",
		`Post "https://h/bots/bot1:SECRET/a": EOF`:                                                        `Post "https://h/bots/bot": EOF`,
		"https://bot.h/api/webhooks/1/SECRET https://h/interactions/1/SECRET/callback":                    "https://bot.h/api/webhooks/ https://h/interactions/",
		"https://h/bot/v2/hook/SECRET https://h/bottles/1":                                                "https://h/bot/v2/hook/ https://h/bottles/1",
		"https://hooks.slack.com/services/T0/B0/SECRET https://h/services/data":                           "https://hooks.slack.com https://h/services/data",
		"https://hooks.slack.com/triggers/T0/1/SECRET":                                                    "https://hooks.slack.com",
		"https://h/webhookb2/a@b/IncomingWebhook/SECRET/c https://h/webhook/a@b/IncomingWebhook/SECRET/c": "https://h/webhookb2/ https://h/webhook/",
		"https://h/hooks/SECRET":                                                                          "https://h/hooks/",
		"is it so? x=1":                                                                                   "is it so? x=1",
		`cut short "https://h?SECRET\`:                                                                    `cut short "https://h`,
	} {
		assert.Equal(t, want, URLs(text))
	}
}
