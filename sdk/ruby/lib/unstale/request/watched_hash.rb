# frozen_string_literal: true

module Unstale
  module Request
    # Extends one live Hash, so that its watcher hears of each key that is looked up.
    # Any method that is not listed here counts as reading all of them.
    module WatchedHash
      BY_FIRST_ARGUMENT = %i[fetch dig key? has_key? include? member? assoc delete].freeze
      BY_ALL_ARGUMENTS = %i[values_at fetch_values slice].freeze
      READ_NOTHING = %i[[]= store merge! update default default= default_proc default_proc= compare_by_identity?].freeze
      # These come from Object, or from Active Support once it has loaded them.
      INHERITED = %i[dup clone as_json to_json to_query to_param].freeze

      # A watcher has `add(key)` and `add_all`.
      def self.watch(hash, watcher)
        hash.extend(self).instance_variable_set(:@unstale_watcher, watcher) unless hash.is_a?(self)
        hash
      end

      def [](key)
        @unstale_watcher.add(key) unless Renders.aside?
        super
      end

      BY_FIRST_ARGUMENT.each do |name|
        define_method(name) do |*args, &block|
          @unstale_watcher.add(args.first) unless Renders.aside?
          super(*args, &block)
        end
        ruby2_keywords name
      end

      BY_ALL_ARGUMENTS.each do |name|
        define_method(name) do |*keys, &block|
          keys.each { |key| @unstale_watcher.add(key) } unless Renders.aside?
          super(*keys, &block)
        end
      end

      known = [:[], *BY_FIRST_ARGUMENT, *BY_ALL_ARGUMENTS, *READ_NOTHING]
      ((Hash.public_instance_methods(false) | INHERITED) - known).each do |name|
        define_method(name) do |*args, &block|
          @unstale_watcher.add_all unless Renders.aside?
          super(*args, &block)
        end
        ruby2_keywords name
      end
    end
  end
end
