# frozen_string_literal: true

module Unstale
  module Request
    # Extends one live Hash, so that its watcher hears of each key that is looked up.
    # Any method that is not listed here counts as reading all of them.
    #
    # It has no constants: on Ruby 3.1, each `extend` would then empty the whole process's cache of constants.
    module WatchedHash
      by_first_argument = %i[fetch dig key? has_key? include? member? assoc delete]
      by_all_arguments = %i[values_at fetch_values slice]
      read_nothing = %i[[]= store merge! update default default= default_proc default_proc= compare_by_identity?]
      inherited = %i[dup clone as_json to_json to_query to_param] # from Object, or from Active Support

      # A watcher has `add(key)` and `add_all`.
      def self.watch(hash, watcher)
        hash.extend(self).instance_variable_set(:@unstale_watcher, watcher) unless hash.is_a?(self)
        hash
      end

      def [](key)
        unstale_watcher.add(key) unless Renders.aside?
        super
      end

      by_first_argument.each do |name|
        define_method(name) do |*args, &block|
          unstale_watcher.add(args.first) unless Renders.aside?
          super(*args, &block)
        end
        ruby2_keywords name
      end

      by_all_arguments.each do |name|
        define_method(name) do |*keys, &block|
          keys.each { |key| unstale_watcher.add(key) } unless Renders.aside?
          super(*keys, &block)
        end
      end

      known = [:[], *by_first_argument, *by_all_arguments, *read_nothing]
      ((Hash.public_instance_methods(false) | inherited) - known).each do |name|
        define_method(name) do |*args, &block|
          unstale_watcher.add_all unless Renders.aside?
          super(*args, &block)
        end
        ruby2_keywords name
      end

      private

      attr_reader :unstale_watcher
    end

    # For parameters. It keeps no watcher in an instance variable, which would show if the site saved them as YAML.
    module WatchedParameters
      include WatchedHash

      def self.add(name) = Renders.charged.each { |render| render.lookups.parameters.add(name) }
      def self.add_all = Renders.charged.each { |render| render.lookups.parameters.add_all }

      private

      def unstale_watcher = WatchedParameters
    end
  end
end
