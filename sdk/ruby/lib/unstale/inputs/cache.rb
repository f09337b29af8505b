# frozen_string_literal: true

module Unstale
  module Inputs
    # Rails's own caches would hide the SQL behind what they hold. A recorded render works each value out again,
    # and leaves the cache as it was.
    module Cache
      # A write counts too: working out its key or its value may run SQL, whose rows the page then uses.
      OTHER_USES = %i[read read_multi exist? increment decrement write write_multi delete delete_multi].freeze

      def self.install
        # A store may override any method, so each class gets the hooks.
        [ActiveSupport::Cache::Store, *ActiveSupport::Cache::Store.descendants].each { |store| store.prepend(Store) }
        ActiveSupport.on_load(:action_controller_base) { prepend Fragments }
      end

      def self.passed_by?
        render = Renders.current
        render && !render.off?("rails-cache")
      end

      # The store's own SQL or socket, as with Solid Cache or Redis, is covered by the doubt.
      def self.use(method, &)
        renders = Renders.charged
        renders.each { |render| render.doubt("framework-cache", "Rails.cache.#{method}") }
        renders.empty? ? yield : Renders.aside(&)
      end

      # For controllers. Views ask theirs before they use a fragment.
      module Fragments
        def perform_caching = !Cache.passed_by? && super
      end

      # For cache stores.
      module Store
        def fetch(name, *options, &block)
          return yield(name, *Store.write_options) if block && Cache.passed_by?

          block = Renders.bind(block)
          Cache.use(:fetch) { super(name, *options, &block) }
        end
        ruby2_keywords :fetch

        def fetch_multi(*names, &block)
          return names.tap(&:extract_options!).index_with(&block) if block && Cache.passed_by?

          block = Renders.bind(block)
          Cache.use(:fetch_multi) { super(*names, &block) }
        end
        ruby2_keywords :fetch_multi

        OTHER_USES.each do |name|
          define_method(name) { |*args| Cache.use(name) { super(*args) } }
          ruby2_keywords name
        end

        # Since Rails 7.1 the block of `fetch` is given these too.
        def self.write_options
          defined?(ActiveSupport::Cache::WriteOptions) ? [ActiveSupport::Cache::WriteOptions.new({})] : []
        end
      end
    end
  end
end
