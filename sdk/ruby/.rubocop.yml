AllCops:
  TargetRubyVersion: 3.1
  NewCops: enable
  SuggestExtensions: false

Style/StringLiterals:
  EnforcedStyle: double_quotes

Style/StringLiteralsInInterpolation:
  EnforcedStyle: double_quotes

# A hook's `super` must stand in the hook itself, so these limits are a little wider than RuboCop's own.
Metrics/AbcSize:
  Max: 32

Metrics/MethodLength:
  Max: 16

Metrics/CyclomaticComplexity:
  Max: 12

Metrics/PerceivedComplexity:
  Max: 12
