// Package models tests that the Go SDKs of OpenAI and Anthropic work unchanged through a
// sluicehttp.Transport. It is a module of its own, so that users of sluice do not depend
// on them.
package models
