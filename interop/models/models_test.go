package models

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/anthropics/anthropic-sdk-go/v2"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/v2/option"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sluice/sluice"
	"github.com/sluice/sluice/internal/testkit/fakemodel"
	"github.com/sluice/sluice/sluicehttp"
	"github.com/sluice/sluice/sluicetest"
)

const outputTokens, maxTokens = 120, 1000

// An ask makes one call with an SDK, and returns the text of the answer.
type ask func(ctx context.Context, url string, client *http.Client) (string, error)

func anthropicClient(url string, client *http.Client) anthropic.Client {
	return anthropic.NewClient(
		anthropicoption.WithHTTPClient(client),
		anthropicoption.WithMaxRetries(0),
		anthropicoption.WithBaseURL(url), anthropicoption.WithAPIKey("test"),
	)
}

func openAIClient(url string, client *http.Client) openai.Client {
	return openai.NewClient(
		openaioption.WithHTTPClient(client),
		openaioption.WithMaxRetries(0),
		openaioption.WithBaseURL(url+"/v1/"), openaioption.WithAPIKey("test"),
	)
}

var (
	message = anthropic.MessageNewParams{
		Model: "fake", MaxTokens: maxTokens, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Sing."))},
	}
	chat = openai.ChatCompletionNewParams{
		Model: "fake", MaxCompletionTokens: openai.Int(maxTokens), Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Sing.")},
	}
	// With no bound on its output, only its usage can tell what it cost.
	response = responses.ResponseNewParams{Model: "fake", Input: responses.ResponseNewParamsInputUnion{OfString: openai.String("Sing.")}}
)

func askAnthropic(ctx context.Context, url string, client *http.Client) (string, error) {
	sdk := anthropicClient(url, client)
	answer, err := sdk.Messages.New(ctx, message)
	if err != nil {
		return "", err
	}
	return answer.Content[0].Text, nil
}

func streamAnthropic(ctx context.Context, url string, client *http.Client) (text string, _ error) {
	sdk := anthropicClient(url, client)
	stream := sdk.Messages.NewStreaming(ctx, message)
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Delta.Text
	}
	return text, stream.Err()
}

func askChat(ctx context.Context, url string, client *http.Client) (string, error) {
	sdk := openAIClient(url, client)
	answer, err := sdk.Chat.Completions.New(ctx, chat)
	if err != nil {
		return "", err
	}
	return answer.Choices[0].Message.Content, nil
}

func streamChat(ctx context.Context, url string, client *http.Client) (text string, _ error) {
	sdk := openAIClient(url, client)
	stream := sdk.Chat.Completions.NewStreaming(ctx, chat)
	defer stream.Close()
	for stream.Next() {
		for _, choice := range stream.Current().Choices {
			text += choice.Delta.Content
		}
	}
	return text, stream.Err()
}

func askResponses(ctx context.Context, url string, client *http.Client) (string, error) {
	sdk := openAIClient(url, client)
	answer, err := sdk.Responses.New(ctx, response)
	if err != nil {
		return "", err
	}
	return answer.OutputText(), nil
}

func streamResponses(ctx context.Context, url string, client *http.Client) (text string, _ error) {
	sdk := openAIClient(url, client)
	stream := sdk.Responses.NewStreaming(ctx, response)
	defer stream.Close()
	for stream.Next() {
		text += stream.Current().Delta
	}
	return text, stream.Err()
}

// guarded returns a client with one slot, and a daily limit in the given unit.
func guarded(t *testing.T, h http.Handler, p sluicehttp.Provider, unit sluice.Unit) (*sluice.Guard, string, *http.Client) {
	server := httptest.NewTLSServer(h)
	t.Cleanup(server.Close)
	g, err := sluice.New(sluice.Config{MaxWait: 10 * time.Second, Limits: []sluice.Limit{
		{Quota: 1e6, Kind: sluice.Daily, Unit: unit}, {Quota: 1, Kind: sluice.Concurrent},
	}})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, g.Close()) })
	transport, err := sluicehttp.NewTransport(g, sluicehttp.Config{Provider: p, Base: server.Client().Transport})
	require.NoError(t, err)
	return g, server.URL, &http.Client{Transport: transport}
}

func TestTheSDKsAreAnsweredAndCounted(t *testing.T) {
	for name, c := range map[string]struct {
		ask     ask
		profile sluicehttp.Provider
		dialect sluicetest.Dialect
		unit    sluice.Unit
		charge  int
	}{
		"messages":           {askAnthropic, sluicehttp.Anthropic(), sluicetest.Anthropic, sluice.OutputTokens, outputTokens},
		"messages streamed":  {streamAnthropic, sluicehttp.Anthropic(), sluicetest.Anthropic, sluice.OutputTokens, outputTokens},
		"chat":               {askChat, sluicehttp.OpenAI(), sluicetest.OpenAI, sluice.Tokens, maxTokens},
		"chat streamed":      {streamChat, sluicehttp.OpenAI(), sluicetest.OpenAI, sluice.Tokens, maxTokens},
		"responses":          {askResponses, sluicehttp.OpenAI(), sluicetest.OpenAI, sluice.OutputTokens, outputTokens},
		"responses streamed": {streamResponses, sluicehttp.OpenAI(), sluicetest.OpenAI, sluice.OutputTokens, outputTokens},
	} {
		t.Run(name, func(t *testing.T) {
			model := fakemodel.New(fakemodel.Config{Dialect: c.dialect, Requests: 1000, Tokens: 1e6, Output: func() int { return outputTokens }})
			g, url, client := guarded(t, model, c.profile, c.unit)
			for range 3 {
				text, err := c.ask(t.Context(), url, client)
				require.NoError(t, err)
				assert.Equal(t, strings.Repeat("la ", outputTokens), text)
			}
			l := g.Stats().Limits
			assert.Equal(t, 3*c.charge, l[0].Used)
			assert.Zero(t, l[1].Open)
		})
	}
}

func TestAnErrorInAStreamReachesBothTheSDKAndTheGuard(t *testing.T) {
	for name, c := range map[string]struct {
		ask     ask
		profile sluicehttp.Provider
		event   string
	}{
		"Anthropic": {streamAnthropic, sluicehttp.Anthropic(), `event: error` + "\n" + `data: {"type":"error","error":{"type":"overloaded_error","message":"busy"}}`},
		"OpenAI":    {streamChat, sluicehttp.OpenAI(), `data: {"error":{"type":"tokens","code":"rate_limit_exceeded","message":"busy"}}`},
	} {
		t.Run(name, func(t *testing.T) {
			g, url, client := guarded(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "text/event-stream")
				fmt.Fprint(w, c.event, "\n\n")
			}), c.profile, sluice.Tokens)
			_, err := c.ask(t.Context(), url, client)
			assert.ErrorContains(t, err, "busy")
			s := g.Stats()
			assert.EqualValues(t, 1, s.Throttles)
			assert.Zero(t, s.Limits[1].Open)
		})
	}
}
