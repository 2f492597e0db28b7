package route

import "strings"

const (
	anthropicToken = "ANTHROPIC_AUTH_TOKEN" // a bearer token, where the usual key has a header of its own
	azureKey       = "AZURE_OPENAI_API_KEY"
)

// dialect is a family of endpoints, with the settings that its SDKs read.
type dialect struct {
	base, baseEnv string
	keyEnvs       []string
	// otherBaseEnvs are read by LangChain and LiteLLM, but not by the SDKs. If one is
	// set, the key may be for its server or for the provider.
	otherBaseEnvs []string
}

var (
	openAI    = &dialect{"https://api.openai.com/v1", "OPENAI_BASE_URL", []string{"OPENAI_API_KEY"}, []string{"OPENAI_API_BASE"}}
	anthropic = &dialect{"https://api.anthropic.com", "ANTHROPIC_BASE_URL", []string{"ANTHROPIC_API_KEY", anthropicToken}, []string{"ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"}}
)

func dialectOf(endpoint string) *dialect {
	if strings.HasPrefix(endpoint, "/v1/messages") {
		return anthropic
	}
	return openAI
}

// keysByDomain holds the variables that each provider's own tools read.
var keysByDomain = map[string][]string{
	"api.openai.com":                    openAI.keyEnvs,
	"api.anthropic.com":                 anthropic.keyEnvs,
	"openai.azure.com":                  {azureKey},
	"cognitiveservices.azure.com":       {azureKey},
	"services.ai.azure.com":             {azureKey},
	"generativelanguage.googleapis.com": {"GEMINI_API_KEY", "GOOGLE_API_KEY"},
	"api.cerebras.ai":                   {"CEREBRAS_API_KEY"},
	"api.deepseek.com":                  {"DEEPSEEK_API_KEY"},
	"api.fireworks.ai":                  {"FIREWORKS_API_KEY"},
	"api.groq.com":                      {"GROQ_API_KEY"},
	"api.mistral.ai":                    {"MISTRAL_API_KEY"},
	"api.sambanova.ai":                  {"SAMBANOVA_API_KEY"},
	"api.together.ai":                   {"TOGETHER_API_KEY"},
	"api.together.xyz":                  {"TOGETHER_API_KEY"},
	"api.x.ai":                          {"XAI_API_KEY"},
	"openrouter.ai":                     {"OPENROUTER_API_KEY"},
}

// providerKeys returns the variables of the provider that owns host, or nil.
func providerKeys(host string) []string {
	for host = strings.ToLower(host); host != ""; _, host, _ = strings.Cut(host, ".") {
		if names, ok := keysByDomain[host]; ok {
			return names
		}
	}
	return nil
}
